//! Decides which secrets a request gets, or refuses it for the keys that it carries. Pure.

use http::{
    HeaderName,
    header::{AUTHORIZATION, COOKIE},
    request::Parts,
};
use percent_encoding::percent_decode_str;

use super::{
    Edit, KeyFields, SwapPlan, first_segment,
    shape::{self, Shape},
    unavailable,
};
use crate::{
    credential::{Placeholders, fields, query},
    policy::{
        Destination, Foreign, Grant, Inject, Kind, Permit, Reason, Refusal, RequestPath,
        is_header_alias,
    },
};

/// Parameters that mark a URL as signed. Origins refuse one that has a key besides.
const SIGNATURES: [&str; 4] = ["x-amz-signature", "x-goog-signature", "signature", "sig"];

const REPEATED: &str = "it is sent again with another value, and the two may be joined";

/// A place on the request in which an origin looks for a key.
#[derive(Clone, Copy)]
enum KeyPlace<'a> {
    Header(&'a HeaderName),
    Parameter(&'a str),
    Field(&'a str),
    /// The path's first segment, for the entries that have this format.
    Segment(&'a str),
}

impl KeyPlace<'_> {
    fn is_named_by(self, inject: &Inject) -> bool {
        match self {
            _ if inject.is_token_endpoint => false,
            Self::Header(name) => {
                name == AUTHORIZATION || is_header_alias(name, inject.header.as_str())
            }
            Self::Parameter(name) => {
                // Many frameworks merge the query with the body's fields.
                inject.query.iter().chain(&inject.field).any(|key| query::is_alias(name, key))
            }
            Self::Field(name) => {
                inject.field.as_ref().is_some_and(|key| fields::passes_for(name, key))
            }
            Self::Segment(format) => inject.segment.as_deref() == Some(format),
        }
    }
}

impl<'p> SwapPlan<'p> {
    /// `head` must be rid of hop-by-hop headers already.
    pub fn new(
        permit: &Permit<'p>,
        head: &Parts,
        fields: &KeyFields,
        placeholders: &Placeholders,
    ) -> Result<Self, Refusal> {
        let planner = Planner { permit, head, placeholders };
        planner.refuse_misplaced()?;
        let mut plan = Self::default();
        if !permit.destinations().is_empty() {
            planner.read_headers(&mut plan)?;
            planner.read_query(&mut plan)?;
            planner.read_fields(fields, &mut plan)?;
            planner.read_segment(&mut plan)?;
            planner.add_headers(&mut plan);
        }
        Ok(plan)
    }
}

struct Planner<'a, 'p> {
    permit: &'a Permit<'p>,
    head: &'a Parts,
    placeholders: &'a Placeholders,
}

impl<'p> Planner<'_, 'p> {
    fn entries(&self, position: usize) -> impl Iterator<Item = &Destination<'p>> + Clone {
        let all = self.permit.destinations().iter();
        all.filter(move |entry| entry.position == position && !entry.inject.is_token_endpoint)
    }

    fn naming(&self, key_place: KeyPlace<'_>) -> impl Iterator<Item = &Destination<'p>> + Clone {
        self.permit.destinations().iter().filter(move |entry| key_place.is_named_by(entry.inject))
    }

    fn refuse_misplaced(&self) -> Result<(), Refusal> {
        let check = |text: &[u8]| {
            let stray =
                self.placeholders.find(text).find(|(at, _)| self.entries(*at).next().is_none());
            stray.map_or(Ok(()), |(position, _)| Err(self.misplaced(position, "this host")))
        };
        let target = self.head.uri.path_and_query().map_or("", |target| target.as_str());
        check(&std::borrow::Cow::from(percent_decode_str(target)))?;
        self.head.headers.values().try_for_each(|value| {
            shape::decode_basic(value.as_bytes()).as_deref().map_or(Ok(()), check)?;
            check(value.as_bytes())
        })
    }

    fn read_headers(&self, plan: &mut SwapPlan<'p>) -> Result<(), Refusal> {
        let mut passed = Vec::new();
        for name in self.head.headers.keys() {
            let key_place = KeyPlace::Header(name);
            if self.naming(key_place).next().is_none() {
                continue;
            }
            let first_edit = plan.edits.len();
            for (nth, value) in self.head.headers.get_all(name).iter().enumerate() {
                let value = value.as_bytes();
                if let Some(position) = self.signer(name, value) {
                    plan.edits.push(self.signature(self.grant(position, key_place)?)?);
                } else if let Some((position, shape)) =
                    Shape::read(name, value, self.placeholders, self.permit.destinations())
                {
                    let edit = Edit::Header { name: name.clone(), nth, shape };
                    plan.edits.push((self.grant(position, key_place)?, edit));
                } else if shape::holds_no_key(value) {
                    continue;
                } else if self.replaces_foreign(key_place)? {
                    plan.edits.truncate(first_edit);
                    plan.removed_headers.push(name.clone());
                    break;
                } else {
                    passed.push((name, value));
                }
            }
        }
        let is_swapped = |other: &HeaderName| {
            plan.edits.iter().any(|(_, edit)| {
                matches!(edit, Edit::Header { name, .. } if is_header_alias(other, name.as_str()))
            })
        };
        // HTTP/2 sends each cookie as a header of its own, to be joined with `;`.
        let is_joined = |(name, value): &&(&HeaderName, &[u8])| {
            is_swapped(name) && !(*name == COOKIE && shape::is_closed_cookie(value))
        };
        match passed.iter().find(is_joined) {
            Some((name, _)) => Err(ambiguous(name.as_str(), REPEATED)),
            None => Ok(()),
        }
    }

    fn read_query(&self, plan: &mut SwapPlan<'p>) -> Result<(), Refusal> {
        let (mut swapped, mut passed) = (Vec::new(), Vec::new());
        for (nth, parameter) in query::parameters(&self.head.uri).enumerate() {
            let name = percent_decode_str(parameter.name).decode_utf8_lossy();
            let (key_place, value) = (KeyPlace::Parameter(&name), parameter.value.as_bytes());
            let found = self.placeholders.find(value).next();
            if found.as_ref().is_some_and(|(position, _)| self.is_aws(*position)) {
                let why =
                    "a URL presigned in the sandbox cannot be signed anew: call the API directly";
                return Err(Reason::RequestNotAllowed.because(why));
            }
            let certain = || parameter.doubt().map_or(Ok(()), |why| Err(ambiguous(&name, why)));
            match found.filter(|(_, at)| at.len() == value.len()) {
                _ if self.naming(key_place).next().is_none() || value.is_empty() => {}
                Some((position, _)) => {
                    certain()?;
                    plan.edits.push((self.grant(position, key_place)?, Edit::Parameter(nth)));
                    if !swapped.contains(&name) {
                        swapped.push(name);
                    }
                }
                // Taking out part of another parameter would run the rest into its neighbour.
                None if self.replaces_foreign(key_place)? => {
                    certain()?;
                    plan.removed_parameters.push(nth);
                }
                None => passed.push(name),
            }
        }
        match swapped.iter().find(|key| passed.iter().any(|other| query::is_alias(other, key))) {
            Some(key) => Err(ambiguous(key, REPEATED)),
            None => Ok(()),
        }
    }

    fn read_fields(&self, sent: &KeyFields, plan: &mut SwapPlan<'p>) -> Result<(), Refusal> {
        if let Some(why) = sent.doubt {
            let mut names =
                self.permit.destinations().iter().filter_map(|to| to.inject.field.as_ref());
            let is_guarded =
                |name: &&String| self.replaces_foreign(KeyPlace::Field(name)) != Ok(false);
            return names.find(is_guarded).map_or(Ok(()), |name| Err(ambiguous(name, why)));
        }
        for field in sent.found.iter().filter(|field| !field.value.is_empty()) {
            let (name, key_place) = (&field.name, KeyPlace::Field(&field.name));
            let Some(grant) = self.grant_for(Some(&field.value), key_place)? else { continue };
            let in_query = query::parameters(&self.head.uri).any(|parameter| {
                query::is_alias(&percent_decode_str(parameter.name).decode_utf8_lossy(), name)
            });
            let in_body = sent.found.iter().filter(|other| fields::passes_for(&other.name, name));
            let repeated = (in_query || in_body.count() > 1).then_some(REPEATED);
            if let Some(why) = field.doubt.or(repeated) {
                return Err(ambiguous(name, why));
            }
            plan.edits.push((grant, Edit::Field(field.at.clone())));
        }
        Ok(())
    }

    fn read_segment(&self, plan: &mut SwapPlan<'p>) -> Result<(), Refusal> {
        let entries = self.permit.destinations().iter();
        let mut formats = entries.filter_map(|entry| entry.inject.segment.as_deref()).peekable();
        if formats.peek().is_none() {
            return Ok(());
        }
        let (sent, path) = (first_segment(&self.head.uri), RequestPath::new(self.head.uri.path()));
        if let Some(why) = path.doubt_beside(&self.head.headers) {
            return Err(ambiguous("the path", why));
        }
        let key_in = |format: &str| {
            let (before, after) = format.split_once("%s")?;
            sent.strip_prefix(before)?.strip_suffix(after)
        };
        let looks_like = |format: &&str| {
            let format = format.to_ascii_lowercase();
            let (before, after) = format.split_once("%s").unwrap_or_default();
            let mut firsts = path.readings().filter_map(|reading| reading.split('/').nth(1));
            firsts.any(|first| {
                let first = first.to_ascii_lowercase();
                first.len() > before.len() + after.len()
                    && first.starts_with(before)
                    && first.ends_with(after)
            })
        };
        // Of several formats that fit, the one that leaves just a placeholder is meant.
        let holds_ours = |format: &&str| key_in(format).and_then(|key| self.owner(key)).is_some();
        let Some(format) = formats.clone().find(holds_ours).or_else(|| formats.find(looks_like))
        else {
            return Ok(());
        };
        let grant = self.grant_for(key_in(format), KeyPlace::Segment(format))?;
        plan.edits.extend(grant.map(|grant| (grant, Edit::Segment)));
        Ok(())
    }

    /// The credential of which `value` is the placeholder, and nothing more.
    fn owner(&self, value: &str) -> Option<usize> {
        let (position, at) = self.placeholders.find(value.as_bytes()).next()?;
        (at.len() == value.len()).then_some(position)
    }

    /// For a place that is overwritten whole. `None` lets a foreign key pass.
    fn grant_for(
        &self,
        value: Option<&str>,
        key_place: KeyPlace<'_>,
    ) -> Result<Option<Grant<'p>>, Refusal> {
        let position = match value.and_then(|value| self.owner(value)) {
            None if self.replaces_foreign(key_place)? => self.replacing(key_place),
            owner => owner,
        };
        position.map(|position| self.grant(position, key_place)).transpose()
    }

    /// The credential whose secret takes the place of a foreign key here.
    fn replacing(&self, key_place: KeyPlace<'_>) -> Option<usize> {
        let granted = self.naming(key_place).filter_map(Destination::grant);
        let mut replacing = granted.filter(|grant| grant.inject.foreign == Foreign::Replace);
        replacing.find(|grant| !self.is_aws(grant.position)).map(|grant| grant.position)
    }

    fn add_headers(&self, plan: &mut SwapPlan<'p>) {
        let grants = self.permit.destinations().iter().filter_map(Destination::grant);
        for grant in
            grants.filter(|grant| grant.inject.adds_header() && !self.is_aws(grant.position))
        {
            let header = &grant.inject.header;
            let was_sent = !plan.removed_headers.contains(header)
                && !self
                    .head
                    .headers
                    .get_all(header)
                    .iter()
                    .all(|value| shape::holds_no_key(value.as_bytes()));
            let is_served = plan.edits.iter().any(|(other, edit)| match edit {
                Edit::Add => other.inject.header == header,
                _ => other.position == grant.position,
            });
            let is_signed = query::parameters(&self.head.uri).any(|parameter| {
                SIGNATURES.iter().any(|name| parameter.name.eq_ignore_ascii_case(name))
            });
            if !(was_sent || is_served || is_signed) {
                plan.edits.push((grant, Edit::Add));
            }
        }
    }

    /// Leave to swap this credential's placeholder in this place. Without it the request stops,
    /// because a placeholder must never go upstream as if it were the key.
    fn grant(&self, position: usize, key_place: KeyPlace<'_>) -> Result<Grant<'p>, Refusal> {
        // An alias is checked for foreign keys, but never given a secret.
        let is_exact = |entry: &&Destination| match key_place {
            KeyPlace::Header(name) => name == AUTHORIZATION || name == entry.inject.header,
            KeyPlace::Parameter(name) => entry.inject.query.as_deref() == Some(name),
            KeyPlace::Field(name) => entry.inject.field.as_deref() == Some(name),
            KeyPlace::Segment(_) => key_place.is_named_by(entry.inject),
        };
        let fitting = self.entries(position).filter(|entry| entry.fits()).filter(is_exact);
        fitting.clone().find_map(Destination::grant).ok_or_else(|| {
            match fitting.filter_map(|entry| entry.inject.unavailable.as_ref()).next() {
                Some(fix) => unavailable(&self.permit.credential(position).service, fix),
                None if self.permit.tls() || self.entries(position).any(|it| it.inject.insecure_http) => {
                    self.misplaced(position, "this method, path, header or parameter").fix(
                        "if the secret belongs there, widen `methods`, `paths`, `header` or `query` on its inject entry",
                    )
                }
                None => self
                    .misplaced(position, "plain HTTP")
                    .fix("use https, or set `insecure_http: true`"),
            }
        })
    }

    /// Judges a key that is not ours: true to remove it, false to pass it.
    fn replaces_foreign(&self, key_place: KeyPlace<'_>) -> Result<bool, Refusal> {
        let entries = self.naming(key_place);
        if self.replacing(key_place).is_some() {
            return Ok(true);
        }
        if entries.clone().any(|entry| entry.fits() && entry.inject.foreign == Foreign::Allow) {
            return Ok(false);
        }
        let all_missing: Option<Vec<_>> = entries
            .map(|entry| Some((&entry.credential.service, entry.inject.unavailable.as_ref()?)))
            .collect();
        if let Some([(service, fix), ..]) = all_missing.as_deref() {
            return Err(unavailable(service, fix));
        }
        let place = match key_place {
            KeyPlace::Header(name) => name.as_str(),
            KeyPlace::Parameter(name) | KeyPlace::Field(name) | KeyPlace::Segment(name) => name,
        };
        let target = self.permit.target();
        Err(Reason::ForeignCredential
            .because(format!("`{place}` holds a key that standin did not issue for {target}: send the placeholder from the environment"))
            .fix("if that key is meant to pass, set `foreign: allow` on the inject entry; if it is Basic's user, set `username`"))
    }

    /// The AWS credential for which this header is a signature.
    fn signer(&self, name: &HeaderName, value: &[u8]) -> Option<usize> {
        if name != AUTHORIZATION || !value.starts_with(b"AWS4-") {
            return None;
        }
        let mut replacing = self
            .permit
            .destinations()
            .iter()
            .filter(|entry| entry.inject.foreign == Foreign::Replace);
        let mut named = self.placeholders.find(value).map(|(position, _)| position);
        (named.find(|position| self.is_aws(*position))).or_else(|| {
            replacing.find(|entry| self.is_aws(entry.position)).map(|entry| entry.position)
        })
    }

    fn signature(&self, grant: Grant<'p>) -> Result<(Grant<'p>, Edit), Refusal> {
        match &grant.credential.kind {
            #[cfg(feature = "aws")]
            Kind::Aws(aws) if self.head.headers.get_all(AUTHORIZATION).iter().count() == 1 => Ok((
                grant,
                Edit::Sign(Box::new(crate::credential::sign::Signing::read(self.head, aws)?)),
            )),
            _ => Err(Reason::AmbiguousRequest.because("it has more than one Authorization header")),
        }
    }

    fn is_aws(&self, position: usize) -> bool {
        matches!(self.permit.credential(position).kind, Kind::Aws(_))
    }

    fn misplaced(&self, position: usize, what: &str) -> Refusal {
        let (service, target) = (&self.permit.credential(position).service, self.permit.target());
        Reason::MisplacedPlaceholder
            .because(format!("the key of service `{service}` is not for {what} ({target})"))
            .fix(format!(
                "if the secret belongs there, name {target} under `inject` of service `{service}`"
            ))
    }
}

fn ambiguous(place: &str, why: &str) -> Refusal {
    let message = format!("the origin could read the key in `{place}` another way: {why}");
    Reason::AmbiguousRequest.because(message)
}
