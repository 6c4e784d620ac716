//! `JOIN b FOR SYSTEM_TIME AS OF a.time`, which DataFusion has no plan for. It travels as a call in the join's condition.

use std::{
    ops::ControlFlow,
    sync::{Arc, LazyLock},
};

use datafusion::{
    arrow::datatypes::DataType,
    common::plan_err,
    logical_expr::ScalarUDF,
    sql::sqlparser::{
        ast::{
            BinaryOperator, Expr, FunctionArg, FunctionArgExpr, JoinConstraint, JoinOperator, Select, TableFactor,
            VisitMut, VisitorMut,
        },
        keywords::Keyword,
        tokenizer::{Token, TokenWithSpan},
    },
};
use weir_protocol::{Error, Result, refused};

use super::{habits::name_of, kernel::kernel};

const NAME: &str = "weir_as_of";

pub static AS_OF: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    kernel(NAME, |_| DataType::Boolean, |_| plan_err!("has FOR SYSTEM_TIME AS OF; set continuous.eventTime"))
});

/// Turns the clause into an argument of its table, which the parser takes.
pub fn as_argument(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let is_word = |token: &TokenWithSpan| matches!(token.token, Token::Word(_));
    let keyword =
        |token: &TokenWithSpan| if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
    if tokens.iter().all(|token| keyword(token) != Keyword::SYSTEM_TIME) {
        return Ok(tokens);
    }
    let mut rest: Vec<_> = tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).collect();
    let clause = [Keyword::FOR, Keyword::SYSTEM_TIME, Keyword::AS, Keyword::OF];
    while let Some(start) = rest.windows(clause.len()).position(|words| words.iter().map(keyword).eq(clause)) {
        let time = start + clause.len();
        let end = time + if rest.get(time + 1).is_some_and(|next| next.token == Token::Period) { 3 } else { 1 };
        if !rest.get(end - 1).is_some_and(is_word)
            || rest.get(end).is_some_and(|next| [Token::LParen, Token::Minus, Token::Plus].contains(&next.token))
        {
            return Err(refused!(
                "has FOR SYSTEM_TIME AS OF something other than a column; name the eventTime of the other side, or for a \
                 table's present rows write a plain JOIN"
            ));
        }
        rest.splice(end..end, [Token::RParen, Token::RParen].map(TokenWithSpan::wrap));
        rest.splice(start..time, [Token::LParen, Token::make_word(NAME, None), Token::LParen].map(TokenWithSpan::wrap));
    }
    Ok(rest)
}

/// Moves each such argument into the condition of its join.
pub fn into_conditions(query: &mut impl VisitMut) -> Result<()> {
    query.visit(&mut Mover).break_value().map_or(Ok(()), Err)
}

struct Mover;

impl VisitorMut for Mover {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        move_arguments(select).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

fn move_arguments(select: &mut Select) -> Result<()> {
    let misplaced = || {
        refused!("has FOR SYSTEM_TIME AS OF; write it as a [LEFT] JOIN b FOR SYSTEM_TIME AS OF a.time ON a.key = b.key")
    };
    for from in &mut select.from {
        if take_call(&mut from.relation).is_some() {
            return Err(misplaced());
        }
        for join in &mut from.joins {
            let Some(call) = take_call(&mut join.relation) else { continue };
            use JoinOperator::{Inner, Join, Left, LeftOuter};
            let (Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint)) =
                &mut join.join_operator
            else {
                return Err(misplaced());
            };
            let JoinConstraint::On(condition) = constraint else { return Err(misplaced()) };
            let right = Box::new(Expr::Nested(Box::new(condition.clone())));
            *condition = Expr::BinaryOp { left: Box::new(call), op: BinaryOperator::And, right };
        }
    }
    Ok(())
}

fn take_call(table: &mut TableFactor) -> Option<Expr> {
    let TableFactor::Table { args, .. } = table else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Function(call)))] = &args.as_ref()?.args[..] else {
        return None;
    };
    let call = (name_of(call) == NAME).then(|| Expr::Function(call.clone()))?;
    *args = None;
    Some(call)
}
