//! Java's regular expressions. Its classes such as `\w` are ASCII, and its `.` and `$` know more ends of lines.

use std::{iter::Peekable, ops::Range, str::Chars};

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use fancy_regex::escape;

use super::{Language, check_size};

const LINE_ENDS: &str = "\n\r\u{85}\u{2028}\u{2029}";
const POSIX: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl", "XDigit",
    "Space",
];

pub struct Regex {
    plain: fancy_regex::Regex,
    /// Java's `$` also matches before a last line break. That takes a slower engine, which only such texts get.
    before_line_end: Option<fancy_regex::Regex>,
}

/// Where each group of one match lies, after the whole.
pub type Groups = Vec<Option<Range<usize>>>;

impl Language for Regex {
    fn parse(pattern: &str) -> Result<Self> {
        let unsound = |cause: &dyn std::fmt::Display| {
            exec_datafusion_err!("'{pattern:.100}' is no regular expression that weir can run: {cause}")
        };
        let translated = |end: &str| Translation::of(pattern, end).map_err(|cause| unsound(&cause));
        let compiled = |text: &str| fancy_regex::Regex::new(text).map_err(|cause| unsound(&cause));
        let (plain, exact) = (translated(r"\z")?, translated(&format!(r"(?=(?:\r\n|[{LINE_ENDS}])?\z)"))?);
        Ok(Self { before_line_end: (plain != exact).then(|| compiled(&exact)).transpose()?, plain: compiled(&plain)? })
    }
}

fn gave_up(cause: fancy_regex::Error) -> DataFusionError {
    exec_datafusion_err!("a regular expression takes too long ({cause}); write it without looking around, or back")
}

impl Regex {
    fn for_text(&self, text: &str) -> &fancy_regex::Regex {
        self.before_line_end.as_ref().filter(|_| text.ends_with(|last| LINE_ENDS.contains(last))).unwrap_or(&self.plain)
    }

    pub fn is_empty(&self) -> bool {
        self.plain.as_str().is_empty()
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.for_text(text).is_match(text).map_err(gave_up)
    }

    /// As in Java, an empty match may directly follow another match.
    pub fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Result<Groups>> + 'a {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let found = self.for_text(text).captures_from_pos(text, next.take()?).map_err(gave_up).transpose()?;
            Some(found.map(|found| {
                let groups: Groups = found.iter().map(|group| group.map(|group| group.range())).collect();
                let whole = whole(&groups);
                next = if whole.is_empty() {
                    text[whole.end..].chars().next().map(|letter| whole.end + letter.len_utf8())
                } else {
                    Some(whole.end)
                };
                groups
            }))
        })
    }

    pub fn group<'a>(&self, text: &'a str, groups: &Groups, number: i32) -> Result<&'a str> {
        match usize::try_from(number).ok().and_then(|number| groups.get(number)) {
            Some(group) => Ok(&text[group.clone().unwrap_or_default()]),
            None => exec_err!("a regular expression has no group {number}; ask for 0 to get the whole match"),
        }
    }

    /// In `replacement`, `$1` and `${name}` are groups, and a backslash quotes what follows.
    pub fn replace(&self, text: &str, replacement: &str) -> Result<String> {
        let mut result = String::new();
        let mut copied = 0;
        for groups in self.matches(text) {
            let groups = groups?;
            result.push_str(&text[copied..whole(&groups).start]);
            copied = whole(&groups).end;
            let mut letters = replacement.chars().peekable();
            while let Some(letter) = letters.next() {
                match letter {
                    '$' => {
                        result.push_str(self.group(text, &groups, self.group_number(&mut letters, groups.len())?)?)
                    }
                    '\\' => result.push(
                        letters
                            .next()
                            .ok_or_else(|| exec_datafusion_err!("a replacement ends in a backslash; double it"))?,
                    ),
                    _ => result.push(letter),
                }
            }
            check_size(result.len())?;
        }
        Ok(result + &text[copied..])
    }

    fn group_number(&self, letters: &mut Peekable<Chars<'_>>, count: usize) -> Result<i32> {
        let number = match letters.next() {
            Some('{') => {
                let name: String = letters.take_while(|letter| *letter != '}').collect();
                self.plain.capture_names().position(|known| known == Some(&name))
            }
            first => first.and_then(|digit| digit.to_digit(10)).map(|digit| {
                let longer = |number: usize, digit: &char| {
                    Some(10 * number + digit.to_digit(10)? as usize).filter(|longer| *longer < count)
                };
                let mut number = digit as usize;
                while let Some(longer) = letters.peek().and_then(|digit| longer(number, digit)) {
                    number = longer;
                    letters.next();
                }
                number
            }),
        };
        number
            .map(|number| number as i32)
            .ok_or_else(|| exec_datafusion_err!(r"a replacement has a $ that names no group; write \\$"))
    }
}

pub fn whole(groups: &Groups) -> Range<usize> {
    groups[0].clone().unwrap_or_default()
}

struct Translation<'a> {
    rest: &'a str,
    end: &'a str,
    out: String,
    /// Those that are on, for each open group.
    flags: Vec<String>,
    open_classes: usize,
}

impl<'a> Translation<'a> {
    /// `end` is what stands for `$`.
    fn of(pattern: &'a str, end: &'a str) -> Result<String, String> {
        let mut translation =
            Self { rest: pattern, end, out: String::new(), flags: vec![String::new()], open_classes: 0 };
        while let Some(letter) = translation.next() {
            translation.add(letter)?;
        }
        Ok(translation.out)
    }

    fn next(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    fn until(&mut self, end: &str) -> &'a str {
        let before;
        (before, self.rest) = self.rest.split_once(end).unwrap_or((self.rest, ""));
        before
    }

    fn has(&self, flag: char) -> bool {
        self.flags.last().is_some_and(|flags| flags.contains(flag))
    }

    fn add(&mut self, letter: char) -> Result<(), String> {
        let is_in_class = self.open_classes > 0;
        let translated = match letter {
            '\\' => self.escaped()?,
            '[' => {
                self.open_classes += 1;
                let opening =
                    ["^]", "^", "]"].into_iter().find(|start| self.rest.starts_with(start)).unwrap_or_default();
                self.rest = &self.rest[opening.len()..];
                format!("[{}", opening.replace(']', r"\]"))
            }
            ']' if is_in_class => {
                self.open_classes -= 1;
                "]".to_owned()
            }
            // These begin operators of their own here.
            '~' if is_in_class => r"\~".to_owned(),
            // Java has no `[:digit:]`, and a second colon keeps it a set of letters.
            ':' if is_in_class && self.out.ends_with('[') => "::".to_owned(),
            '-' if is_in_class && self.out.ends_with('-') => r"\-".to_owned(),
            _ if !letter.is_ascii()
                && self.has('i')
                && !self.has('u')
                && (letter.is_lowercase() || letter.is_uppercase()) =>
            {
                return Err(format!("under (?i), Java minds the case of `{letter}`; write (?iu)"));
            }
            _ if is_in_class => letter.into(),
            '(' => self.group()?,
            ')' => {
                self.flags.truncate(self.flags.len().max(2) - 1);
                ")".to_owned()
            }
            '.' if !self.has('s') => format!("[^{LINE_ENDS}]"),
            '$' if self.has('m') => format!(r"(?=[{LINE_ENDS}]|\z)(?!(?<=\r)\n)"),
            '^' if self.has('m') => format!(r"(?:\A|(?<=[{LINE_ENDS}]))(?!(?<=\r)\n|\z)"),
            '$' => self.end.to_owned(),
            _ => letter.into(),
        };
        self.out += &translated;
        Ok(())
    }

    fn group(&mut self) -> Result<String, String> {
        let mut flags = self.flags.last().cloned().unwrap_or_default();
        let options = self.rest.strip_prefix('?').unwrap_or_default();
        let (options, after) =
            options.split_at(options.find(|letter: char| !letter.is_ascii_alphabetic() && letter != '-').unwrap_or(0));
        if options.is_empty() {
            self.flags.push(flags);
            return Ok("(".to_owned());
        }
        if let Some(unknown) = options.chars().find(|flag| !"imsuU-".contains(*flag)) {
            return Err(format!("it has the flag {unknown}; use i, m, s, u or U"));
        }
        let (on, off) = options.split_once('-').unwrap_or((options, ""));
        flags += &on.replace('U', "Uu");
        flags.retain(|flag| !off.contains(flag));
        let [on, off] =
            [true, false].map(|is_on| String::from_iter("is".chars().filter(|flag| flags.contains(*flag) == is_on)));
        if after.starts_with(')') {
            self.flags.pop();
        }
        self.flags.push(flags);
        self.rest = after;
        Ok(format!("(?{on}{}{off}{}", if off.is_empty() { "" } else { "-" }, self.next().unwrap_or_default()))
    }

    fn escaped(&mut self) -> Result<String, String> {
        let letter = self.next().ok_or("it ends in a backslash")?;
        let class = |members: &str, is_negated: bool| format!("[{}{members}]", if is_negated { "^" } else { "" });
        Ok(match letter {
            'd' | 'D' | 'w' | 'W' | 's' | 'S' if self.has('U') => format!(r"\{letter}"),
            'd' | 'D' => class("0-9", letter == 'D'),
            'w' | 'W' => class("0-9A-Za-z_", letter == 'W'),
            's' | 'S' => class(r" \t-\r", letter == 'S'),
            'h' | 'H' => class(r"\t\p{Zs}\x{180e}", letter == 'H'),
            'v' | 'V' => class(&format!(r"{LINE_ENDS}\x0b\x0c"), letter == 'V'),
            'R' => format!(r"(?:\r\n|[{LINE_ENDS}\x0b\x0c])"),
            'Z' => self.end.to_owned(),
            'Q' => escape(self.until(r"\E")).into_owned(),
            'p' | 'P' if self.rest.starts_with('{') => match &self.until("}")[1..] {
                name if POSIX.contains(&name) && !self.has('U') => {
                    class(&format!("[:{}:]", name.to_lowercase()), letter == 'P')
                }
                "InCombiningDiacriticalMarks" => class(r"\x{300}-\x{36f}", letter == 'P'),
                name => format!(r"\{letter}{{{}}}", name.strip_prefix("Is").unwrap_or(name)),
            },
            '1'..='9' | 'A' | 'B' | 'P' | 'a' | 'b' | 'e' | 'f' | 'k' | 'n' | 'p' | 'r' | 't' | 'u' | 'x' | 'z' => {
                format!(r"\{letter}")
            }
            _ if letter.is_ascii_alphanumeric() => {
                return Err(format!(r"it has \{letter}; write a character as \x{{code}}"));
            }
            _ => format!(r"\x{{{:x}}}", u32::from(letter)),
        })
    }
}

/// A pattern of `LIKE`, as a regular expression.
pub fn of_like(pattern: &str, escape_letter: char) -> Result<String> {
    let mut regex = String::from(r"(?s)\A");
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        let plain = match letter {
            _ if letter == escape_letter => {
                letters.next().filter(|next| ['%', '_', escape_letter].contains(next)).ok_or_else(|| {
                    exec_datafusion_err!(
                        "in the pattern '{pattern:.100}', {escape_letter} must come before %, _ or itself; double it"
                    )
                })?
            }
            '%' | '_' => {
                regex += if letter == '%' { ".*" } else { "." };
                continue;
            }
            _ => letter,
        };
        regex += &format!(r"\x{{{:x}}}", u32::from(plain));
    }
    Ok(regex + r"\z")
}
