//! What a request could cost. Under a budget, one whose cost would not be counted is refused.

use super::ledger::Claim;
use crate::{
    inspect::{BodyStart, Findings, Request, Unread, llm::Purpose},
    policy::{Amount, Permit, PolicySpec, Reason, Refusal},
    usage::{Tokens, price_of},
};

/// `None` if the request costs nothing.
pub fn claim(
    spec: &PolicySpec,
    permit: &Permit<'_>,
    (request, body): (&Request, &BodyStart),
    findings: &mut Findings,
) -> Result<Option<Claim>, Unread> {
    if spec.budgets.is_empty() || !permit.reaches_model_provider() {
        return Ok(None);
    }
    match Purpose::of(request, body)? {
        Purpose::Free | Purpose::Measuring => return Ok(None),
        Purpose::Generating(_) if permit.counted_as().is_some() => {}
        Purpose::Generating(_) => {
            let fix = "put `llm` on an entry that matches this path";
            return Err(uncounted("no entry with `llm` matches it").fix(fix).into());
        }
        _ => return Err(uncounted("it is not a model call that reports its tokens").into()),
    }
    let call = findings.model_call(request, body)?;
    if let Some(why) = call.hides_usage {
        return Err(uncounted(why).into());
    }
    let (most, if_lost) = (call.size.most(), call.size.if_lost());
    let mut claim = Claim { most: in_tokens(&most), if_lost: in_tokens(&if_lost) };
    let needs_price = spec.budgets.iter().any(|budget| budget.nano_usd.is_some());
    if needs_price && call.models.is_empty() {
        return Err(uncounted("it names no model, so it has no price").into());
    }
    for model in &call.models {
        let Some(price) = price_of(&spec.prices, permit.target().host.as_str(), model) else {
            if needs_price {
                return Err(unpriced(model).into());
            }
            continue;
        };
        let all_cached = Tokens { input: 0, cache_write: most.input, ..most };
        let dearest = price.cost(&most).max(price.cost(&all_cached));
        claim.most.nano_usd = claim.most.nano_usd.saturating_add(dearest.0);
        claim.if_lost.nano_usd = claim.if_lost.nano_usd.max(price.cost(&if_lost).0);
    }
    Ok(Some(claim))
}

fn in_tokens(tokens: &Tokens) -> Amount {
    Amount { tokens: tokens.total(), nano_usd: 0 }
}

fn uncounted(why: &str) -> Refusal {
    Reason::AmbiguousRequest
        .because(format!("this request could spend what the budget would not count: {why}"))
        .fix("make such requests in a run that has no budget")
}

fn unpriced(model: &str) -> Refusal {
    Reason::ModelNotAllowed
        .because(format!("the model {model:?} has no known price, and the budget is in usd"))
        .fix(format!(
            "give the budget in tokens, or add to a policy file, in usd for a million tokens: prices: {{ {model:?}: {{ input: 3, output: 15 }} }}"
        ))
}
