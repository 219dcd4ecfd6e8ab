//! Which events a destination wants.

use serde::{Deserialize, Serialize};

use crate::Event;

/// `None` means all. Types are patterns in which `*` stands for any text. Tenants are exact names, or `*` for any tenant.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub types: Option<Vec<String>>,

    pub tenants: Option<Vec<String>>,
}

impl Filter {
    pub fn wants(&self, event_type: &str, tenant: Option<&str>) -> bool {
        self.types.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| Self::matches(pattern, event_type)))
            && self
                .tenants
                .as_ref()
                .is_none_or(|names| tenant.is_some_and(|tenant| names.iter().any(|name| name == tenant || name == "*")))
    }

    pub fn wants_event(&self, event: &Event) -> bool {
        self.wants(&event.event_type, event.tenant.as_deref())
    }

    pub fn matches(pattern: &str, text: &str) -> bool {
        let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == text };
        let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = text.strip_prefix(prefix).and_then(|text| text.strip_suffix(suffix));
        between
            .is_some_and(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::Filter;

    #[test]
    fn star_stands_for_any_text_and_nothing_else_is_special() {
        for (pattern, text, expected) in [
            ("ticket.*", "ticket.created", true),
            ("ticket.*", "ticket.note.added", true),
            ("ticket.*", "tickets.created", false),
            ("*.created", "ticket.created", true),
            ("a*b*c", "a-c-b-c", true),
            ("a*b*c", "a-c", false),
            ("ab*ba", "aba", false),
            ("*", "anything", true),
            ("ticket", "ticket.created", false),
            ("t?cket", "ticket", false),
        ] {
            assert_eq!(Filter::matches(pattern, text), expected, "{pattern} on {text}");
        }
    }
}
