//! Shares of a whole, written as percentages.

use std::{fmt, str::FromStr};

use crate::checked::{Invalid, text_form};

/// More than 0% and at most 100%, in hundredths of a percent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Percent(u16);

impl Percent {
    pub const ALL: Self = Self::whole(100);

    pub const fn whole(percent: u8) -> Self {
        Self(percent as u16 * 100)
    }

    /// The number of percent, rounded down.
    pub fn floor(self) -> u8 {
        (self.0 / 100) as u8
    }

    /// 0.05 for 5%.
    pub fn fraction(self) -> f64 {
        f64::from(self.0) / 10_000.0
    }
}

impl FromStr for Percent {
    type Err = Invalid;

    /// The sign is required, since a bare `0.5` could be a half or half a percent.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = text.trim().strip_suffix('%').and_then(|it| it.trim().replace(',', ".").parse::<f64>().ok());
        let hundredths = number.map(|number| (number * 100.0).round()).filter(|it| (1.0..=10_000.0).contains(it));
        let rule = "write it with its sign, from 0.01% to 100%";
        hundredths.map(|it| Self(it as u16)).ok_or_else(|| Invalid::new(text, "a percentage", rule))
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 100.0)
    }
}

text_form!(Percent, { "type": "string", "examples": ["5%"] });

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_percentage_needs_its_sign() {
        assert_eq!(
            ["5%", "5 %", "0,5%"].map(|text| text.parse::<Percent>().unwrap().to_string()),
            ["5%", "5%", "0.5%"]
        );
        assert!(["5", "0.05", "0%", "101%", "-1%", "NaN%", "%"].iter().all(|text| text.parse::<Percent>().is_err()));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_printed_reads_back(hundredths in 1..=10_000_u16) {
            prop_assert_eq!(Percent(hundredths).to_string().parse(), Ok(Percent(hundredths)));
        }
    }
}
