//! The patterns of `to_char`, `to_number` and `format_number`.

use datafusion::common::{Result, exec_err};

use super::{
    Language,
    number::{Exact, Rounding},
};

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// `S`
    Always,
    /// `MI`
    IfNegative,
}

/// As in `$9,990.99S`.
pub struct NumberFormat {
    /// Digits and commas.
    whole: String,
    /// `None` without a point.
    decimals: Option<usize>,
    has_dollar: bool,
    /// Before the number, and after it.
    signs: [Option<Sign>; 2],
}

impl Language for NumberFormat {
    fn parse(pattern: &str) -> Result<Self> {
        let plain = pattern.to_uppercase().replace('G', ",").replace('D', ".").replace("MI", "M");
        let sign = |letter: Option<char>| {
            [('S', Sign::Always), ('M', Sign::IfNegative)].into_iter().find(|(name, _)| Some(*name) == letter)
        };
        let signs =
            [plain.chars().next(), plain.chars().skip(1).last()].map(|letter| sign(letter).map(|(_, sign)| sign));
        let number = &plain[usize::from(signs[0].is_some())..plain.len() - usize::from(signs[1].is_some())];
        let digits = number.strip_prefix('$').unwrap_or(number);
        let (whole, fraction) =
            digits.split_once('.').map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
        let is_run = |run: &str| run.chars().all(|digit| "09".contains(digit));
        let has_empty_run = !whole.is_empty() && whole.split(',').any(str::is_empty);
        let format =
            Self { whole: whole.to_owned(), decimals: fraction.map(str::len), has_dollar: digits != number, signs };
        if !whole.split(',').chain(fraction).all(is_run)
            || has_empty_run
            || signs.iter().all(Option::is_some)
            || !(1..=38).contains(&format.digits().0)
        {
            return exec_err!(
                "'{pattern}' is no format that weir has; write one such as S$9,990.99, with S or MI at either end"
            );
        }
        Ok(format)
    }
}

impl NumberFormat {
    /// All of them, and those after the point.
    pub fn digits(&self) -> (i32, i32) {
        let decimals = self.decimals.unwrap_or(0);
        ((self.whole.replace(',', "").len() + decimals) as i32, decimals as i32)
    }

    /// The digits of a number that does not fit are `#`.
    pub fn print(&self, number: Exact) -> String {
        let (digits, decimals) = self.digits();
        let is_negative = number.digits.is_negative();
        let text = Exact { digits: number.digits.wrapping_abs(), ..number }.to_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let fits = whole.len() as i32 <= digits - decimals && fraction.len() as i32 <= decimals;
        // That takes the place of a lone zero before the point.
        let begins_with_sign = self.signs[0].is_some_and(|sign| sign == Sign::Always || is_negative);
        let mut rest = if whole.is_empty() && self.decimals.is_some() && !begins_with_sign { "0" } else { whole }
            .chars()
            .rev()
            .peekable();
        let mut printed: Vec<char> = Vec::new();
        for (place, run) in self.whole.rsplit(',').enumerate() {
            let pads = run.starts_with('0');
            printed.extend((place > 0).then(|| if !fits || pads || rest.peek().is_some() { ',' } else { ' ' }));
            printed.extend(
                run.chars().map(|_| if fits { rest.next().unwrap_or(if pads { '0' } else { ' ' }) } else { '#' }),
            );
        }
        let mut printed: String = self.has_dollar.then_some('$').into_iter().chain(printed.into_iter().rev()).collect();
        match self.decimals {
            Some(0) => printed.push(' '),
            Some(decimals) if fits => printed += &format!(".{fraction:0<decimals$}"),
            Some(decimals) => printed += &format!(".{}", "#".repeat(decimals)),
            None => {}
        }
        let [before, after] = self.signs.map(|sign| match sign {
            None => "",
            Some(_) if is_negative => "-",
            Some(Sign::Always) => "+",
            Some(Sign::IfNegative) => " ",
        });
        let (spaces, printed) = printed.split_at(printed.len() - printed.trim_start().len());
        format!("{spaces}{before}{printed}{after}")
    }

    pub fn read(&self, text: &str) -> Option<Exact> {
        let text: String = text.split_whitespace().collect();
        let marks =
            |sign: Option<Sign>| sign.map_or(&[][..], |sign| if sign == Sign::Always { &['+', '-'] } else { &['-'] });
        let unsigned =
            text.strip_prefix(marks(self.signs[0])).or(text.strip_suffix(marks(self.signs[1]))).unwrap_or(&text);
        let digits = if self.has_dollar { unsigned.strip_prefix('$')? } else { unsigned };
        let (whole, fraction) = digits.split_once('.').filter(|_| self.decimals.is_some()).unwrap_or((digits, ""));
        let mut given = whole.rsplit(',');
        let runs_fit = self.whole.rsplit(',').all(|run| {
            let length = given.next().map_or(0, str::len);
            if run.starts_with('0') { length == run.len() } else { length <= run.len() }
        });
        let all = whole.replace(',', "") + fraction;
        let fits = runs_fit
            && given.next().is_none()
            && fraction.len() <= self.decimals.unwrap_or(0)
            && all.bytes().all(|digit| digit.is_ascii_digit());
        let sign = if text.contains('-') { "-" } else { "" };
        Exact::parse(&format!("{sign}{all}e-{}", fraction.len())).filter(|_| fits)
    }
}

/// Java's, as in `#,##0.00`.
pub struct DecimalFormat {
    fewest_whole_digits: usize,
    /// Digits between commas.
    group: Option<usize>,
    fewest_decimals: usize,
    pub most_decimals: usize,
}

impl Language for DecimalFormat {
    fn parse(pattern: &str) -> Result<Self> {
        let (whole, fraction) = pattern.split_once('.').unwrap_or((pattern, ""));
        let group = whole.rsplit_once(',').map(|(_, last)| last.len());
        if whole.is_empty()
            || group == Some(0)
            || !whole.chars().all(|letter| "#0,".contains(letter))
            || !fraction.chars().all(|letter| "#0".contains(letter))
        {
            return exec_err!("'{pattern}' is no format that weir has; write one such as #,##0.00");
        }
        let zeros = |part: &str| part.matches('0').count();
        let fewest_whole_digits = zeros(whole).max(usize::from(zeros(pattern) == 0 && pattern.contains('.')));
        Ok(Self { fewest_whole_digits, group, fewest_decimals: zeros(fraction), most_decimals: fraction.len() })
    }
}

impl DecimalFormat {
    pub fn print(&self, number: Exact, is_negative: bool) -> Option<String> {
        let number = Exact { digits: number.digits.wrapping_abs(), ..number };
        let text = number.rounded(self.most_decimals as i32, Rounding::HalfEven)?.to_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let padding = |part: &str, fewest: usize| "0".repeat(fewest.saturating_sub(part.len()));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let fraction = fraction.to_owned() + &padding(fraction, self.fewest_decimals);
        let whole = padding(whole, self.fewest_whole_digits.max(usize::from(fraction.is_empty()))) + whole;
        let groups: Vec<_> =
            whole.as_bytes().rchunks(self.group.unwrap_or(usize::MAX)).rev().map(String::from_utf8_lossy).collect();
        Some(format!(
            "{}{}{}{fraction}",
            if is_negative { "-" } else { "" },
            groups.join(","),
            if fraction.is_empty() { "" } else { "." }
        ))
    }
}
