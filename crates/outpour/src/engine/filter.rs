//! Which events a destination wants.

use serde::{Deserialize, Serialize};

use crate::Event;

/// `None` means all. Types are patterns in which `*` stands for any text. Tenants are exact names, or `*` for any tenant.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub types: Option<Vec<String>>,
    pub tenants: Option<Vec<String>>,
    /// What other relays want besides. These have none of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub or: Vec<Filter>,
}

impl Filter {
    fn parts(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.or)
    }

    fn takes_type(&self, event_type: &str) -> bool {
        self.types.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| Self::matches(pattern, event_type)))
    }

    pub fn takes_tenant(&self, tenant: Option<&str>) -> bool {
        let has = |names: &Vec<String>, tenant| names.iter().any(|name| name == tenant || name == "*");
        self.tenants.as_ref().is_none_or(|names| tenant.is_some_and(|tenant| has(names, tenant)))
    }

    pub fn wants(&self, event_type: &str, tenant: Option<&str>) -> bool {
        self.parts().any(|part| part.takes_type(event_type) && part.takes_tenant(tenant))
    }

    /// Whether it plainly wants all that `other` does. A pattern that fits another's text fits all that the other does.
    pub fn covers(&self, other: &Self) -> bool {
        other.parts().all(|other| {
            let types = other.types.clone().unwrap_or_else(|| vec!["*".into()]);
            let tenants =
                other.tenants.as_ref().map_or(vec![None], |names| names.iter().map(|name| Some(&**name)).collect());
            types.iter().all(|pattern| tenants.iter().all(|&tenant| self.wants(pattern, tenant)))
        })
    }

    pub fn union(&self, other: &Self) -> Self {
        if self.covers(other) {
            return self.clone();
        }
        let kept = self.parts().map(|part| Self { or: Vec::new(), ..part.clone() }).filter(|part| !other.covers(part));
        Self { or: other.or.iter().cloned().chain(kept).collect(), ..other.clone() }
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
    use fastrand::Rng;

    use super::Filter;

    fn filter(types: &str, tenants: &str) -> Filter {
        let list = |text: &str| (!text.is_empty()).then(|| text.split(' ').map(String::from).collect());
        Filter { types: list(types), tenants: list(tenants), or: Vec::new() }
    }

    #[test]
    fn a_union_wants_what_either_does_and_no_mix_of_them() {
        let both = filter("a.*", "x").union(&filter("b", "y"));
        assert!(both.wants("a.1", Some("x")) && both.wants("b", Some("y")) && !both.wants("b", Some("x")));
        assert!(
            both.covers(&filter("a.b.*", "x")) && !both.covers(&filter("a*", "x")) && !both.covers(&filter("b", "*"))
        );
        assert!(filter("", "*").covers(&both) && !filter("", "*").covers(&filter("b", "")));
        assert_eq!(both.union(&Filter::default()), Filter::default());
    }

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

    fn any_text(random: &mut Rng) -> String {
        (0..random.usize(..6)).filter_map(|_| random.choice(['a', 'b', 'é', '*', '*'])).collect()
    }

    #[test]
    fn a_pattern_matches_exactly_if_some_way_to_fill_its_stars_gives_the_text() {
        fn fits(pattern: &[u8], text: &[u8]) -> bool {
            match pattern {
                [] => text.is_empty(),
                [b'*', rest @ ..] => (0..=text.len()).any(|taken| fits(rest, &text[taken..])),
                [first, rest @ ..] => text.first() == Some(first) && fits(rest, &text[1..]),
            }
        }
        let mut random = Rng::with_seed(1);
        for _ in 0..20_000 {
            let (pattern, text) = (any_text(&mut random), any_text(&mut random));
            assert_eq!(
                Filter::matches(&pattern, &text),
                fits(pattern.as_bytes(), text.as_bytes()),
                "{pattern} on {text}"
            );
        }
    }

    #[test]
    fn unions_and_covering_agree_with_what_the_filters_want() {
        let mut random = Rng::with_seed(2);
        for _ in 0..2000 {
            let [a, b, c] =
                [(); 3].map(|()| filter(&any_text(&mut random), random.choice(["", "*", "x", "x y"]).unwrap()));
            let all = a.union(&b).union(&c);
            for _ in 0..10 {
                let (event_type, tenant) =
                    (any_text(&mut random), random.choice([None, Some("x"), Some("y"), Some("z")]).unwrap());
                let wants = |filter: &Filter| filter.wants(&event_type, tenant);
                assert_eq!(wants(&all), wants(&a) || wants(&b) || wants(&c), "{all:?} on {event_type}");
                assert!(!a.covers(&b) || !wants(&b) || wants(&a), "{a:?} covers {b:?}, but not {event_type}");
            }
        }
    }
}
