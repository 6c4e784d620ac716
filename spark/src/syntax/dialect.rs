//! Has the parser bind operators as Spark does, and give each special form as a plain call.

use datafusion::sql::sqlparser::{
    ast::{
        Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident, ObjectName, Value,
    },
    dialect::{Dialect, Precedence},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::Token,
};

type Parsed<T = Expr> = Result<T, ParserError>;

/// These take a value and the text of a type.
pub const CAST: &str = "cast";
pub const TRY_CAST: &str = "try_cast";
/// It takes the words of the literal, as one text.
pub const INTERVAL: &str = "interval";

/// Between those of `+` and `&`.
const SHIFT_PRECEDENCE: u8 = 26;
const UNITS: [&str; 9] = ["year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];
/// With three arguments, the first is a bare unit.
const BY_UNIT: [&str; 7] =
    ["timestampadd", "timestampdiff", "timediff", "dateadd", "date_add", "datediff", "date_diff"];

#[derive(Debug)]
pub(super) struct Spark;

macro_rules! supports {
    ($($feature:ident),*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for Spark {
    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        letter == '`'
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || letter == '_'
    }

    supports!(
        supports_bang_not_operator,
        supports_cte_without_as,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_lambda_functions,
        supports_nested_comments,
        supports_order_by_all,
        supports_parens_around_table_factor,
        supports_select_item_multi_column_alias,
        supports_select_wildcard_except,
        supports_string_literal_backslash_escape,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg
    );

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed> {
        let [Token::Word(word), next, third] = parser.peek_tokens() else { return None };
        let name = word.value.to_lowercase();
        let starts_query =
            matches!(&third, Token::Word(word) if matches!(word.keyword, Keyword::SELECT | Keyword::WITH));
        let parse: fn(&mut Parser, &str) -> Parsed = match (name.as_str(), &next) {
            (INTERVAL, Token::Number(..) | Token::SingleQuotedString(_) | Token::Minus | Token::Plus) => interval,
            ("date" | "timestamp" | "timestamp_ltz" | "timestamp_ntz", Token::SingleQuotedString(_)) => {
                |parser, name| Ok(call(CAST, vec![Expr::value(parser.parse_value()?.value), text(name)]))
            }
            ("not" | "case", _) => return None,
            ("exists", _) if starts_query => return None,
            (CAST | TRY_CAST, Token::LParen) => cast,
            ("struct", Token::LParen) => structure,
            ("extract" | "substring" | "substr" | "overlay" | "position" | "trim", Token::LParen) => with_keywords,
            (_, Token::LParen) => function,
            _ => return None,
        };
        parser.advance_token();
        Some(parse(parser, &name))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Parsed<u8>> {
        match parser.peek_token_ref().token {
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PlusMinus))),
            Token::ShiftLeft | Token::ShiftRight => Some(Ok(SHIFT_PRECEDENCE)),
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
        use Keyword::{DISTINCT, DIV, FROM, IS, NOT};
        let name = match parser.peek_tokens() {
            [Token::DoubleColon, _] => {
                parser.advance_token();
                return Some(type_name(parser).map(|name| call(CAST, vec![left.clone(), text(&name)])));
            }
            _ if parser.consume_token(&Token::ShiftLeft) => "shiftleft",
            _ if parser.consume_tokens(&[Token::ShiftRight, Token::Gt]) => "shiftrightunsigned",
            _ if parser.consume_token(&Token::ShiftRight) => "shiftright",
            _ if parser.parse_keyword(DIV) => "div",
            _ if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) => "<=>",
            _ if parser.parse_keywords(&[IS, DISTINCT, FROM]) => {
                let right = parser.parse_subexpr(precedence);
                return Some(right.map(|right| call("not", vec![call("<=>", vec![left.clone(), right])])));
            }
            _ => return None,
        };
        Some(parser.parse_subexpr(precedence).map(|right| call(name, vec![left.clone(), right])))
    }
}

fn text(value: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(value.to_owned()))
}

/// A plain call, as the parser would give it.
pub fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|value| FunctionArg::Unnamed(FunctionArgExpr::Expr(value))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn function(parser: &mut Parser, name: &str) -> Parsed {
    let mut parsed = parser.parse_function(ObjectName::from(vec![Ident::new(name)]))?;
    if let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = &mut parsed
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(unit @ Expr::Identifier(_))), _, _] = &mut list.args[..]
        && BY_UNIT.contains(&name)
    {
        *unit = text(&unit.to_string());
    }
    Ok(parsed)
}

fn cast(parser: &mut Parser, name: &str) -> Parsed {
    parser.expect_token(&Token::LParen)?;
    let value = parser.parse_expr()?;
    parser.expect_keyword_is(Keyword::AS)?;
    let mut kind = type_name(parser)?;
    while let Token::Word(word) = parser.peek_token().token {
        kind = format!("{kind} {word}");
        parser.advance_token();
    }
    parser.expect_token(&Token::RParen)?;
    Ok(call(name, vec![value, text(&kind)]))
}

/// A word, and whatever follows it in brackets.
fn type_name(parser: &mut Parser) -> Parsed<String> {
    let mut name = parser.parse_identifier()?.value;
    let opening =
        if ["array", "map", "struct"].contains(&name.to_lowercase().as_str()) { Token::Lt } else { Token::LParen };
    let mut depth = 0;
    while depth > 0 || parser.peek_token().token == opening {
        let token = parser.next_token();
        depth += match token.token {
            Token::Lt | Token::LParen => 1,
            Token::Gt | Token::RParen => -1,
            Token::ShiftRight => -2,
            Token::EOF => return parser.expected("the end of the type", token),
            _ => 0,
        };
        let is_between_words = matches!(token.token, Token::Word(_)) && !name.ends_with(['<', ',', ':']);
        name += &format!("{}{token}", if is_between_words { " " } else { "" });
    }
    Ok(name)
}

fn structure(parser: &mut Parser, _: &str) -> Parsed {
    let member = |parser: &mut Parser| {
        let value = parser.parse_wildcard_expr()?;
        if !parser.parse_keyword(Keyword::AS) && !matches!(parser.peek_token().token, Token::Word(_)) {
            return Ok(value);
        }
        Ok(Expr::Named { expr: Box::new(value), name: parser.parse_identifier()? })
    };
    parser.expect_token(&Token::LParen)?;
    let values = parser.parse_comma_separated(member)?;
    parser.expect_token(&Token::RParen).map(|_| Expr::Struct { values, fields: Vec::new() })
}

/// The functions whose arguments may have words between them, as in `substring(s FROM 2 FOR 3)`.
fn with_keywords(parser: &mut Parser, mut name: &str) -> Parsed {
    use Keyword::{BOTH, FOR, FROM, IN, LEADING, PLACING, TRAILING};
    parser.expect_token(&Token::LParen)?;
    let mut arguments = Vec::new();
    match name {
        "extract" if matches!(parser.peek_token().token, Token::Word(_)) => {
            arguments.push(text(&parser.parse_identifier()?.value))
        }
        "position" => arguments.push(parser.parse_subexpr(Spark.prec_value(Precedence::Between))?),
        "trim" => {
            name = match parser.parse_one_of_keywords(&[BOTH, LEADING, TRAILING]) {
                Some(LEADING) => "ltrim",
                Some(TRAILING) => "rtrim",
                _ => name,
            };
            let _ = parser.parse_keyword(FROM);
            arguments.push(parser.parse_expr()?);
        }
        _ => arguments.push(parser.parse_expr()?),
    }
    while parser.consume_token(&Token::Comma) || parser.parse_one_of_keywords(&[FROM, FOR, IN, PLACING]).is_some() {
        arguments.push(parser.parse_expr()?);
    }
    parser.expect_token(&Token::RParen).map(|_| call(name, arguments))
}

fn interval(parser: &mut Parser, _: &str) -> Parsed {
    let is_unit = |token: &Token| matches!(token, Token::Word(word) if UNITS.contains(&word.value.to_lowercase().trim_end_matches('s')));
    let is_amount = |token: &Token| matches!(token, Token::Number(..) | Token::SingleQuotedString(_));
    let mut words = String::new();
    loop {
        let length = match parser.peek_tokens() {
            [Token::Minus | Token::Plus, amount, unit] if is_amount(&amount) && is_unit(&unit) => 3,
            [amount, unit, _] if is_amount(&amount) && is_unit(&unit) => 2,
            [Token::Word(to), unit, _] if to.keyword == Keyword::TO && is_unit(&unit) => 2,
            [Token::SingleQuotedString(_), ..] if words.is_empty() => 1,
            _ => return Ok(call(INTERVAL, vec![text(words.trim())])),
        };
        for _ in 0..length {
            match parser.next_token().token {
                Token::SingleQuotedString(amount) => words += &format!("{amount} "),
                sign @ (Token::Minus | Token::Plus) => words += &sign.to_string(),
                token => words += &format!("{token} "),
            }
        }
    }
}
