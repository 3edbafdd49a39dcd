//! What an agent requests unasked, such as news of its updates. This only changes how a request
//! is refused: nobody is asked about it or told of it. It allows nothing.

use super::{Action, Authority, Policy, Reason, Refusal, RequestPath, Scope, path::Fit};

impl Policy {
    /// The refusal for what no rule allows, if it is a background request.
    pub(super) fn as_background(&self, target: &Authority, action: Action<'_>) -> Option<Refusal> {
        let is_about = |scope: &Scope| match action {
            Action::Tunnel => !scope.is_bounded(),
            Action::Request(request) => {
                let path = RequestPath::new(request.path);
                let mut paths = scope.paths.iter().flatten();
                scope.has_method(request.method.as_str())
                    && (scope.paths.is_none() || paths.any(|it| it.fit(&path) != Fit::No))
            }
        };
        let mut scopes = self.spec.background.iter().filter(|scope| scope.host.matches(target));
        scopes.any(is_about).then(|| {
            Reason::Background
                .because(format!("no rule allows this background request to {target}"))
        })
    }
}
