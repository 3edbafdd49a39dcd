//! Keeps the operations that name the branch they move to some branches.

use super::{
    call::{Arguments, Call},
    document::Steps,
};
use crate::policy::{Branches, Reason, Refusal};

pub fn check(calls: &[Call], allowed: &Branches) -> Result<(), Refusal> {
    let steps = Steps::default();
    for call in calls {
        for field in call.top_fields(&steps)?.into_values().flatten() {
            let operation = call.name_of(field);
            let Some(argument) = allowed.named_by.get(&operation) else { continue };
            if let Some(why) = objection(&call.arguments(field, &steps)?, argument, allowed) {
                let only = allowed.only.join(", ");
                let why =
                    format!("this token moves only {only}, and the operation {operation:?} {why}");
                let fix = "if it is for another branch, name that one with --push too";
                return Err(Reason::OperationNotAllowed.because(why).fix(fix));
            }
        }
    }
    Ok(())
}

fn objection(arguments: &Arguments, naming: &str, allowed: &Branches) -> Option<String> {
    let has_rival = arguments.iter().any(|(name, _)| allowed.without.has(name));
    if has_rival || arguments.named(naming).next().is_none() {
        return Some(format!("must name its branch by `{naming}` alone"));
    }
    let other = arguments.named(naming).find(|branch| !allowed.has(branch))?;
    Some(format!("names {:?}", format!("{other:.200}")))
}
