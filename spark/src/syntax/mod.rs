//! Spark's spelling of SQL. The parser's own dialect of that name binds several operators wrongly, and lacks its literals.

mod dialect;
mod tokens;

use datafusion::sql::sqlparser::{
    ast::{Expr, Query},
    parser::{Parser, ParserError},
    tokenizer::{Token, TokenWithSpan},
};
use weir_crds::limits::SQL_NESTING;

use self::dialect::Spark;
pub use self::{
    dialect::{CAST, INTERVAL, TRY_CAST, call},
    tokens::tokenize,
};

pub fn parse(tokens: Vec<TokenWithSpan>) -> Result<Box<Query>, ParserError> {
    let mut parser = parser(tokens);
    let query = parser.parse_query()?;
    while parser.consume_token(&Token::SemiColon) {}
    parser.expect_token(&Token::EOF).map(|_| query)
}

pub fn parse_expression(sql: &str) -> Result<Expr, ParserError> {
    let mut parser = parser(tokenize(sql)?);
    let expression = parser.parse_expr()?;
    parser.expect_token(&Token::EOF).map(|_| expression)
}

fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&Spark).with_recursion_limit(SQL_NESTING).with_tokens_with_locations(tokens)
}
