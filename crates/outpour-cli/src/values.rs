//! Durations, times and rates as people write them: on the command line, in the config and in the API's parameters.
//! An error follows the name of what it is about.

use std::time::Duration;

use jiff::Timestamp;

/// No real duration has more, and with more `humantime` can be made to panic.
const MOST_DIGITS: usize = 18;

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = Some(text.trim()).filter(|text| text.bytes().filter(u8::is_ascii_digit).count() <= MOST_DIGITS);
    text.and_then(|text| humantime::parse_duration(text).ok())
        .ok_or("must be a time with its unit, such as \"500ms\", \"30s\" or \"3d\"")
}

pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(duration(text).ok()?).ok();
    (text.parse().ok().or_else(ago))
        .ok_or("write a time with its offset, like 2024-05-01T12:00:00Z, or how long ago, like 2h")
}

/// So many events in so long.
pub fn rate(text: &str) -> Result<(u32, Duration), &'static str> {
    let read = |(events, per): (&str, &str)| {
        let one = if per.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
        Some((events.trim().parse().ok()?, duration(&format!("{one}{}", per.trim())).ok()?))
    };
    (text.split_once('/').and_then(read))
        .ok_or("must be so many events in a time, such as \"100/s\", \"600/m\" or \"5/10s\"")
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::jumble;

    const UNITS: [(&str, u64); 6] =
        [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000), (" days", 86_400_000)];

    fn any_duration(random: &mut Rng) -> (String, Duration) {
        (0..random.usize(1..4)).fold(Default::default(), |(text, sum), _| {
            let (count, (unit, millis)) = (random.u64(..1000), random.choice(UNITS).unwrap());
            (format!("{text}{count}{unit}{}", jumble(random, &[" "], 2)), sum + Duration::from_millis(count * millis))
        })
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts_alone_in_a_rate_and_as_an_age() {
        let mut random = Rng::with_seed(1);
        for _ in 0..2000 {
            let ((text, sum), events) = (any_duration(&mut random), random.u32(..));
            assert_eq!(duration(&text), Ok(sum), "{text}");
            assert_eq!(rate(&format!(" {events} / {text}")), Ok((events, sum)), "{text}");
            let (before, then, after) = (Timestamp::now(), time(&text).unwrap(), Timestamp::now());
            assert!((before..=after).contains(&(then + sum)), "{text}");
        }
        for (unit, millis) in UNITS {
            assert_eq!(rate(&format!("5/{unit}")), Ok((5, Duration::from_millis(millis))));
        }
    }

    #[test]
    fn what_has_no_unit_or_no_meaning_is_refused_and_nothing_panics() {
        let pieces = ["18446744073709551615s", "1000ms", "584542046090y", "7", "h", "-", "/", ".", ",", " ", "é"];
        let mut random = Rng::with_seed(2);
        for _ in 0..5000 {
            let text = jumble(&mut random, &pieces, 5);
            let is_wrong = text.contains(['-', ',', 'é']) || !text.contains(char::is_alphabetic);
            let read = [duration(&text).is_ok(), time(&text).is_ok(), rate(&text).is_ok()];
            assert!(!is_wrong || read == [false; 3], "{text}");
        }
    }
}
