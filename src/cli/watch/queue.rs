//! The waiting requests, and the one that a key would answer.
//!
//! The sandbox can withdraw a request and send another just before the person presses a key. So
//! the selection is a request, not a row, and never passes to another by itself.

use crate::{cli::pending::proxies::Gathered, tenant::approval::Pending};

#[derive(Default)]
pub struct Queue {
    pub waiting: Gathered,
    /// With none, the first request to come is selected.
    selected_id: Option<String>,
}

impl Queue {
    pub fn update(&mut self, waiting: Gathered) {
        self.waiting = waiting;
        if self.selected_id.is_none() {
            self.step(0);
        }
    }

    pub fn position(&self) -> Option<usize> {
        self.waiting.found.iter().position(|pending| Some(&pending.id) == self.selected_id.as_ref())
    }

    pub fn step(&mut self, rows: isize) {
        let all = &self.waiting.found;
        let position = self.position().map_or(0, |position| position.saturating_add_signed(rows));
        self.selected_id = all.get(position).or(all.last()).map(|pending| pending.id.clone());
    }

    /// Takes the request out, to be answered. A second press of the key answers no other.
    pub fn take_selected(&mut self) -> Option<Pending> {
        let taken = self.position().map(|position| self.waiting.found.remove(position));
        if self.waiting.found.is_empty() {
            self.selected_id = None;
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting(ids: &[&str]) -> Gathered {
        let pending =
            |id| serde_json::json!({ "id": id, "time": "", "method": "", "host": "", "port": 1 });
        let found = ids.iter().map(|id| serde_json::from_value(pending(id)).unwrap()).collect();
        Gathered { found, trouble: None }
    }

    #[test]
    fn a_key_answers_only_the_request_that_the_person_saw_selected() {
        let mut queue = Queue::default();
        let answered = |queue: &mut Queue| queue.take_selected().map(|pending| pending.id);
        queue.update(waiting(&["harmless"]));
        queue.update(waiting(&[]));
        queue.update(waiting(&["swapped in", "next"]));
        assert_eq!(answered(&mut queue), None);

        queue.step(1);
        assert_eq!(answered(&mut queue).unwrap(), "swapped in");
        queue.update(waiting(&["next"]));
        assert_eq!(answered(&mut queue), None);

        queue.step(1);
        assert_eq!(answered(&mut queue).unwrap(), "next");
        queue.update(waiting(&["later"]));
        assert_eq!(answered(&mut queue).unwrap(), "later");
    }
}
