//! What is wrong with a policy, where, and what to do about it.

use std::fmt;

use crate::{source::Place, terminal::Printable};

/// How many are shown by a command that is not there to list them.
const MAX_SHOWN: usize = 25;
/// Finding a problem's line takes a pass over its file. Past this many bytes, a path has to do.
const MAX_SEARCHED: usize = 1 << 20;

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

    /// Notes a problem, so that reading can go on.
    pub fn keep<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.push(problem)).ok()
    }

    /// Moves those of `found` here, and says whether there were any.
    pub fn take_over(&mut self, mut found: Self) -> bool {
        let were_any = !found.is_empty();
        self.0.append(&mut found.0);
        were_any
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn warn(&mut self, place: &Place, message: impl fmt::Display) {
        self.push(Problem { is_error: false, ..place.error(message) });
    }

    /// Every problem as a line, with whether it is an error.
    pub fn lines(&self) -> impl Iterator<Item = (bool, String)> {
        self.0.iter().scan(0, |searched, problem| {
            let Problem { place, message, is_error } = problem;
            let line = match *searched > MAX_SEARCHED && place.cost() > 0 {
                true => Printable(&format!("{}: {message}", place.by_path())).to_string(),
                false => problem.to_string(),
            };
            *searched += place.cost();
            Some((*is_error, line))
        })
    }

    /// The first few as lines, and then how many more there are.
    pub fn first_lines(&self) -> impl Iterator<Item = String> {
        let more = self.0.len().checked_sub(MAX_SHOWN).filter(|more| *more > 0);
        let more = more.map(|more| format!("and {more} more: `standin check` lists them all"));
        self.lines().take(MAX_SHOWN).map(|(_, line)| line).chain(more)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| !problem.is_error).take(MAX_SHOWN)
    }

    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| problem.is_error)
    }

    /// The errors, if there are any.
    pub fn check(&self) -> Result<(), Self> {
        let errors: Vec<_> = self.errors().cloned().collect();
        if errors.is_empty() { Ok(()) } else { Err(Self(errors)) }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.first_lines().collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}
