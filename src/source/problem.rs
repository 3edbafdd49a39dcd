//! What is wrong with a policy, where, and what to do about it.

use std::fmt;

use super::Place;
use crate::terminal::Printable;

/// Finding a problem's line takes a pass over its file, so only this many are shown.
const MAX_SHOWN: usize = 25;

#[derive(Debug, Clone)]
pub struct Problem {
    pub place: Place,
    pub message: String,
    /// An error stops the policy from loading. A warning does not.
    pub is_error: bool,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&format!("{}: {}", self.place, self.message)).fmt(f)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn push(&mut self, problem: Problem) {
        self.0.push(problem);
    }

    pub fn error(&mut self, place: &Place, message: impl fmt::Display) {
        self.push(place.error(message));
    }

    pub fn warn(&mut self, place: &Place, message: impl fmt::Display) {
        self.push(Problem { is_error: false, ..place.error(message) });
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| !problem.is_error).take(MAX_SHOWN)
    }

    /// The errors, if there are any.
    pub fn check(&self) -> Result<(), Self> {
        let errors: Vec<_> = self.0.iter().filter(|problem| problem.is_error).cloned().collect();
        if errors.is_empty() { Ok(()) } else { Err(Self(errors)) }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<_> = self.0.iter().take(MAX_SHOWN).map(Problem::to_string).collect();
        if self.0.len() > MAX_SHOWN {
            lines.push(format!("and {} more", self.0.len() - MAX_SHOWN));
        }
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}
