//! CPU and memory amounts, as exact integers that print the way that the API server would print them.

use std::{fmt, str::FromStr};

use crate::checked::{Invalid, text_form};

/// An amount of CPU, in thousandths of a core.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cpu(pub u64);

/// An amount of memory, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Memory(pub u64);

const BINARY: [(&str, u64); 4] = [("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
const DECIMAL: [(&str, u64); 5] =
    [("T", 1_000_000_000_000), ("G", 1_000_000_000), ("M", 1_000_000), ("k", 1_000), ("", 1)];

/// Parses `<decimal><unit>`, rounded up to a whole number of the smallest unit.
fn amount(text: &str, units: impl IntoIterator<Item = (&'static str, u64)>) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (_, scale) = units.into_iter().find(|(name, _)| *name == unit.trim_start())?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    digits.checked_mul(scale.into())?.div_ceil(divisor).try_into().ok()
}

/// Writes `amount` in the first of `units` that divides it exactly.
fn write_in(
    f: &mut fmt::Formatter<'_>,
    amount: u64,
    units: impl IntoIterator<Item = (&'static str, u64)>,
) -> fmt::Result {
    let (name, scale) =
        units.into_iter().find(|(_, scale)| amount > 0 && amount.is_multiple_of(*scale)).unwrap_or(("", 1));
    write!(f, "{}{name}", amount / scale)
}

impl FromStr for Cpu {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let millis = amount(text, [("m", 1), ("", 1000)]).filter(|millis| (1..=100_000_000).contains(millis));
        millis
            .map(Self)
            .ok_or_else(|| Invalid::new(text, "an amount of CPU", "use cores or thousandths, as in 0.5 or 500m"))
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_in(f, self.0, [("k", 1_000_000), ("", 1000), ("m", 1)])
    }
}

impl FromStr for Memory {
    type Err = Invalid;

    /// Refuses tiny amounts. Kubernetes reads `128` as bytes and `128m` as millibytes, which nobody means.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes =
            amount(text, BINARY.into_iter().chain(DECIMAL)).filter(|bytes| (1_000_000..1 << 50).contains(bytes));
        bytes.map(Self).ok_or_else(|| Invalid::new(text, "an amount of memory", "use at least 1Mi, as in 128Mi or 2Gi"))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_in(f, self.0, BINARY.into_iter().chain(DECIMAL))
    }
}

text_form!(Cpu, { "type": ["string", "number"], "examples": ["100m", 2] });
text_form!(Memory, { "type": ["string", "integer"], "examples": ["128Mi"] });

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn amounts_are_exact_and_canonical() {
        let cpu = |text: &str| text.parse::<Cpu>().map(|cpu| cpu.to_string()).ok();
        let memory = |text: &str| text.parse::<Memory>().map(|memory| memory.to_string()).ok();
        assert_eq!(["0.1", "2000m", ".5"].map(cpu).map(Option::unwrap), ["100m", "2", "500m"]);
        assert_eq!(["1.5Gi", "1024Mi", "500M"].map(memory).map(Option::unwrap), ["1536Mi", "1Gi", "500M"]);
        assert_eq!(["m", "0", "-1", "1.2.3", "1Gi"].map(cpu), [const { None }; 5]);
        assert_eq!(["Mi", "128", "128m", "128MB", "9999999999999999999Ti"].map(memory), [const { None }; 5]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_parses_prints_to_the_same_amount(text in "[0-9.]{0,24}(m|Mi|Gi|M|k)?") {
            if let Ok(cpu) = text.parse::<Cpu>() {
                prop_assert_eq!(cpu.to_string().parse(), Ok(cpu));
            }
            if let Ok(memory) = text.parse::<Memory>() {
                prop_assert_eq!(memory.to_string().parse(), Ok(memory));
            }
        }
    }
}
