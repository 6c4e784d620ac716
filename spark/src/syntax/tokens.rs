//! Spark's literals: strings in either quotes with backslashes, and numbers with the letter of their type.

use datafusion::sql::sqlparser::{
    parser::ParserError,
    tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError},
};

use super::dialect::Spark;

const SUFFIXES: [&str; 6] = ["Y", "S", "L", "F", "D", "BD"];

/// Without spaces and comments. Each string is single-quoted and has its value, and each number has its suffix.
pub fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>, ParserError> {
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    for TokenWithSpan { token, span } in raw_tokens(sql)? {
        let touching = tokens.last_mut().filter(|last| last.span.end == span.start).map(|last| &mut last.token);
        let token = match (touching, token) {
            (_, Token::Whitespace(_)) => continue,
            (Some(Token::Number(digits, _)), Token::Word(word))
                if SUFFIXES.contains(&word.to_string().to_uppercase().as_str()) =>
            {
                digits.push_str(&word.value.to_uppercase());
                continue;
            }
            // A name may begin with digits.
            (Some(Token::Number(digits, _)), Token::Word(word)) if word.quote_style.is_none() => {
                let name = format!("{digits}{word}");
                if name.contains(['.', '+', '-']) {
                    return Err(ParserError::ParserError(format!(
                        "`{name}` is no number; put a space in it, or a name in backticks{}",
                        span.start
                    )));
                }
                tokens.pop();
                Token::make_word(&name, Some('`'))
            }
            (Some(Token::Word(word)), Token::SingleQuotedString(raw) | Token::DoubleQuotedString(raw))
                if word.to_string().eq_ignore_ascii_case("r") =>
            {
                tokens.pop();
                Token::SingleQuotedString(raw)
            }
            (_, Token::SingleQuotedString(written)) => Token::SingleQuotedString(unescaped(&written, '\'')),
            (_, Token::DoubleQuotedString(written)) => Token::SingleQuotedString(unescaped(&written, '"')),
            (_, Token::Number(digits, true)) => Token::Number(digits + "L", false),
            (_, Token::Word(word)) if word.quote_style.is_some() => {
                Token::make_word(&word.value.replace("``", "`"), Some('`'))
            }
            (_, token) => token,
        };
        match (tokens.last_mut().map(|last| &mut last.token), token) {
            (Some(Token::SingleQuotedString(text)), Token::SingleQuotedString(more)) => text.push_str(&more),
            (_, token) => tokens.push(TokenWithSpan { token, span }),
        }
    }
    Ok(tokens)
}

/// The tokenizer refuses `._` after a bracket, as in `f(x)._1`, and takes it with a space in between.
fn raw_tokens(sql: &str) -> Result<Vec<TokenWithSpan>, TokenizerError> {
    const MOST_SPACES: usize = 1_000;
    let mut spaced = sql.to_owned();
    loop {
        let error = match Tokenizer::new(&Spark, &spaced).with_unescape(false).tokenize_with_location() {
            Err(error) if spaced.len() < sql.len() + MOST_SPACES => error,
            tokens => return tokens,
        };
        let [line, column] = [error.location.line, error.location.column].map(|place| place.saturating_sub(1) as usize);
        let start: usize = spaced.split_inclusive('\n').take(line).map(str::len).sum();
        match spaced[start..].char_indices().nth(column) {
            Some((place, _)) if spaced[start + place..].starts_with("._") => spaced.insert(start + place + 1, ' '),
            _ => return Err(error),
        }
    }
}

fn unescaped(written: &str, quote: char) -> String {
    // An escape may give half of a surrogate pair.
    let mut units: Vec<u16> = Vec::new();
    let mut rest = written;
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        let code = |skip: usize, length: usize, radix: u32| {
            let digits =
                rest.get(skip..skip + length).filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
            Some((u32::from_str_radix(digits, radix).ok()?, skip + length))
        };
        let (code, length) = match (first, rest.chars().next()) {
            ('\\', Some('u')) if let Some(found) = code(1, 4, 16) => found,
            ('\\', Some('U')) if let Some(found) = code(1, 8, 16) => found,
            ('\\', Some('0' | '1')) if let Some(found) = code(0, 3, 8) => found,
            // LIKE needs these as they are.
            ('\\', Some('%' | '_')) => ('\\'.into(), 0),
            ('\\', Some(letter)) => {
                let escapes = [('0', '\0'), ('b', '\x08'), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('Z', '\x1a')];
                (
                    escapes.iter().find(|(name, _)| *name == letter).map_or(letter, |(_, value)| *value).into(),
                    letter.len_utf8(),
                )
            }
            (_, Some(next)) if first == quote && next == quote => (quote.into(), 1),
            _ => (first.into(), 0),
        };
        match char::from_u32(code) {
            Some(letter) => units.extend_from_slice(letter.encode_utf16(&mut [0; 2])),
            None => units.push(code as u16),
        }
        rest = &rest[length..];
    }
    String::from_utf16_lossy(&units)
}
