//! Routing names such as `events.{tenant}.{type}`. What is placed in one stays data.

use crate::{Error, Event, Result};

#[derive(Debug, Clone, PartialEq)]
enum Part {
    Text(String),
    Type,
    Key,
    Tenant,
    Header(String),
}

/// What a broker allows in a name.
#[derive(Debug)]
pub(crate) struct Naming {
    /// The setting that the template comes from.
    pub setting: &'static str,
    pub max_bytes: usize,
    pub allows: fn(char) -> bool,
    /// Dots divide a name into the levels that subscribers match on.
    pub has_levels: bool,
    /// Names that start so belong to the broker. Only the template's own text may choose one.
    pub reserved: &'static [&'static str],
}

#[derive(Debug, Clone)]
pub(crate) struct Template {
    parts: Vec<Part>,
    naming: &'static Naming,
}

impl Template {
    pub fn parse(mut text: &str, naming: &'static Naming) -> Result<Self> {
        let invalid =
            || Error::invalid(format!("in {}, braces must hold type, key, tenant or header.NAME", naming.setting));
        let mut parts = Vec::new();
        while !text.is_empty() {
            let (part, rest) = match text.strip_prefix('{') {
                None => {
                    let (plain, rest) = text.split_at(text.find('{').unwrap_or(text.len()));
                    if plain.contains('}') {
                        return Err(invalid());
                    }
                    (Part::Text(plain.into()), rest)
                }
                Some(inside) => match inside.split_once('}').ok_or_else(invalid)? {
                    ("type", rest) => (Part::Type, rest),
                    ("key", rest) => (Part::Key, rest),
                    ("tenant", rest) => (Part::Tenant, rest),
                    (other, rest) => (
                        Part::Header(
                            other.strip_prefix("header.").filter(|name| !name.is_empty()).ok_or_else(invalid)?.into(),
                        ),
                        rest,
                    ),
                },
            };
            parts.push(part);
            text = rest;
        }
        let this = Self { parts, naming };
        this.fill(|_| Some("x")).map_err(Error::invalid)?;
        Ok(this)
    }

    /// The error is the reason why this event can never be sent.
    pub fn render(&self, event: &Event) -> Result<String, String> {
        self.fill(|part| match part {
            Part::Type => Some(&event.event_type),
            Part::Key => event.key.as_deref(),
            Part::Tenant => event.tenant.as_deref(),
            Part::Header(name) => {
                event.headers.iter().find(|(has, _)| has.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
            }
            Part::Text(_) => None,
        })
    }

    fn fill<'a>(&self, value_of: impl Fn(&Part) -> Option<&'a str>) -> Result<String, String> {
        let Naming { setting, max_bytes, allows, has_levels, reserved } = self.naming;
        let mut name = String::new();
        for (nth, part) in self.parts.iter().enumerate() {
            if let Part::Text(text) = part {
                name += text;
                continue;
            }
            let field = || format!("{part:?}").to_lowercase();
            let value = value_of(part).filter(|value| !value.is_empty());
            let value = value.ok_or_else(|| format!("{setting} needs the event's {}, which it lacks", field()))?;
            // A type's dots are meant as levels. A tenant's would shift all that follows, into another tenant's names.
            if *has_levels && *part != Part::Type && nth + 1 < self.parts.len() && value.contains('.') {
                return Err(format!(
                    "the event's {} has a dot, which would add a level in the middle of {setting}",
                    field()
                ));
            }
            name += value;
        }
        let chosen = |prefix: &str| matches!(self.parts.first(), Some(Part::Text(text)) if text.starts_with(prefix));
        let problem = if let Some(bad) = name.chars().find(|&c| !allows(c)) {
            format!("has the character {bad:?}")
        } else if !(1..=*max_bytes).contains(&name.len()) {
            format!("is not 1 to {max_bytes} bytes long")
        } else if name.split('.').all(str::is_empty) || (*has_levels && name.split('.').any(str::is_empty)) {
            "has an empty level".into()
        } else if let Some(prefix) = reserved.iter().find(|prefix| name.starts_with(**prefix) && !chosen(prefix)) {
            format!("starts with {prefix}, which is the broker's own")
        } else {
            return Ok(name);
        };
        Err(format!("{:?} is not a valid {setting}: it {problem}", name.chars().take(100).collect::<String>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMING: Naming = Naming {
        setting: "subject",
        max_bytes: 30,
        allows: |c| !"*> ".contains(c),
        has_levels: true,
        reserved: &["$"],
    };

    #[test]
    fn values_stay_data() {
        let event = || Event::new("a.b").key("{type}").tenant("t").header("Kind", "k");
        for (template, event, expected) in [
            ("e.{tenant}.{type}.{header.kind}-{key}", event(), Ok("e.t.a.b.k-{type}")),
            ("e.{key}", event().key("me@example.com"), Ok("e.me@example.com")),
            ("$own.{type}", event(), Ok("$own.a.b")),
            ("{tenant}.{type}", event().tenant("t.u"), Err("tenant has a dot")),
            ("e.{key}", event().key(">"), Err("has the character '>'")),
            ("e.{key}", event().key("a..b"), Err("empty level")),
            ("e.{key}", event().key("x".repeat(29)), Err("1 to 30 bytes")),
            ("e.{key}", Event::new("t"), Err("subject needs the event's key")),
            ("{type}", Event::new("$JS.API.STREAM.DELETE.x"), Err("the broker's own")),
        ] {
            let rendered = Template::parse(template, &NAMING).unwrap().render(&event);
            assert!(
                expected.map_or_else(
                    |part| rendered.as_ref().is_err_and(|reason| reason.contains(part)),
                    |name| rendered == Ok(name.into())
                ),
                "{rendered:?}"
            );
        }
    }

    #[test]
    fn a_template_that_can_never_work_is_refused() {
        for template in ["", "{typ}", "{type", "type}", "{header.}", "e.*", "e..{type}"] {
            assert!(Template::parse(template, &NAMING).is_err(), "{template}");
        }
    }

    #[test]
    fn any_template_is_refused_or_gives_its_text_with_the_values_in_a_name_that_the_broker_allows() {
        let pieces = ["{type}", "{key}", "{tenant}", "{header.h}", "e", "é", ".", "$", "{", "}", "*"];
        let (mut random, mut rendered) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let values: [String; 4] = [(); 4].map(|()| {
                (0..random.usize(1..3)).filter_map(|_| random.choice(["a", "b", "é", ".", "$", ">", "{key}"])).collect()
            });
            let event = Event::new(&values[0]).key(&values[1]).tenant(&values[2]).header("H", &values[3]);
            let chosen: Vec<_> = (0..random.usize(..5)).map(|_| random.usize(..pieces.len())).collect();
            let text: String = chosen.iter().map(|&nth| pieces[nth]).collect();
            let Ok(template) = Template::parse(&text, &NAMING) else { continue };
            assert!(chosen.iter().all(|&nth| !["{", "}", "*"].contains(&pieces[nth])), "{text}");
            let Ok(name) = template.render(&event) else { continue };
            let expected: String =
                chosen.iter().map(|&nth| values.get(nth).map_or(pieces[nth], |value| value)).collect();
            assert_eq!(name, expected, "{text}");
            assert!(name.len() <= 30 && !name.contains('>') && !name.split('.').any(str::is_empty), "{name}");
            assert_eq!(name.starts_with('$'), text.starts_with('$'), "{text} gave {name}");
            rendered += 1;
        }
        assert!(rendered > 1000);
    }
}
