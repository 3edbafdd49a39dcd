//! Acts as `clearance` or `clearance-ensure` when started through a link of that name.

pub fn run_if_invoked_as_it() -> Option<super::Outcome> {
    None
}
