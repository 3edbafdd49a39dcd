//! Rules on the names of MCP tools.

use super::{Effect, pattern::star_match};

/// Patterns in which `*` is any run of characters.
#[derive(Debug, Default)]
pub struct ToolRules {
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
}

impl ToolRules {
    /// As for hosts: `deny` beats `ask` beats `allow`, and no match refuses. The two that restrict
    /// ignore case and outer spaces, as a lenient server might.
    pub fn decide(&self, tool: &str) -> Effect {
        let folded = tool.trim().to_lowercase();
        let loosely = |list: &[String]| list.iter().any(|p| star_match(&p.to_lowercase(), &folded));
        let exactly = |list: &[String]| list.iter().any(|pattern| star_match(pattern, tool));
        if loosely(&self.deny) || !(exactly(&self.allow) || exactly(&self.ask)) {
            Effect::Deny
        } else if loosely(&self.ask) {
            Effect::Ask
        } else {
            Effect::Allow
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deny_beats_ask_beats_allow_and_no_match_refuses() {
        let rules = ToolRules {
            allow: vec!["*_vm".into(), "list_*".into()],
            ask: vec!["create_*".into()],
            deny: vec!["delete_*".into()],
        };
        for (tool, expected) in [
            ("list_disks", Effect::Allow),
            ("create_vm", Effect::Ask),
            ("Create_vm", Effect::Ask),
            ("delete_vm", Effect::Deny),
            (" DELETE_vm", Effect::Deny),
            ("LIST_disks", Effect::Deny),
            ("reboot", Effect::Deny),
        ] {
            assert_eq!(rules.decide(tool), expected, "{tool}");
        }
    }
}
