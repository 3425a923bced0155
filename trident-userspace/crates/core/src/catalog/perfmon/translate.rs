//! Translates Intel's formulas, which are Python expressions, into the tables' language.

use std::iter::Peekable;
use std::vec;

const MAX_DEPTH: usize = 64;
const MAX_LENGTH: usize = 1 << 14;

/// The error says why a formula cannot be translated.
pub type Translated<T = String> = Result<T, String>;

/// How tightly a piece of text binds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Comparison,
    Sum,
    Product,
    Operand,
}

struct Piece(String, Binding);

impl Piece {
    fn at_least(self, binding: Binding) -> String {
        if self.1 < binding { format!("({})", self.0) } else { self.0 }
    }
}

/// Splits a formula into words, numbers and single symbols.
pub fn tokens(formula: &str) -> Translated<Vec<&str>> {
    if formula.len() > MAX_LENGTH {
        return Err("Intel's formula is too long".to_owned());
    }
    let (mut rest, mut tokens) = (formula.trim(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c));
        let (token, after) = rest.split_at(word.unwrap_or(rest.len()).max(first.len_utf8()));
        tokens.push(token);
        rest = after.trim_start();
    }
    Ok(tokens)
}

/// Translates a formula in percent into one for a fraction. `name` translates each operand.
pub fn fraction(tokens: Vec<&str>, name: &mut dyn FnMut(&str) -> Translated) -> Translated {
    let mut parser = Parser { tokens: tokens.into_iter().peekable(), name, depth: 0 };
    let whole = parser.conditional()?;
    if let Some(token) = parser.tokens.next() {
        return Err(unexpected(token));
    }
    Ok(match whole.0.strip_prefix("100 * ") {
        Some(rest) if whole.1 == Binding::Product => rest.to_owned(),
        _ => format!("{} / 100", whole.at_least(Binding::Product)),
    })
}

fn unexpected(token: &str) -> String {
    format!("Intel's formula cannot be translated at {token:?}")
}

struct Parser<'a, 'b> {
    tokens: Peekable<vec::IntoIter<&'a str>>,
    name: &'b mut dyn FnMut(&str) -> Translated,
    depth: usize,
}

impl Parser<'_, '_> {
    fn conditional(&mut self) -> Translated<Piece> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err("Intel's formula nests too deep".to_owned());
        }
        let mut piece = self.comparison()?;
        if self.tokens.next_if_eq(&"if").is_some() {
            let condition = self.comparison()?;
            self.require("else")?;
            let otherwise = self.conditional()?;
            piece = if !condition.0.contains('\'') {
                let text = format!("if({}, {}, {})", condition.0, piece.0, otherwise.0);
                Piece(text, Binding::Operand)
            } else if condition.1 == Binding::Comparison {
                // Our if() may name no event, but a comparison is 0 or 1.
                let [then, otherwise] = [piece, otherwise].map(|p| p.at_least(Binding::Operand));
                let condition = condition.0;
                let text = format!("({condition}) * {then} + (1 - ({condition})) * {otherwise}");
                Piece(text, Binding::Sum)
            } else {
                return Err(unexpected("if"));
            };
        }
        self.depth -= 1;
        Ok(piece)
    }

    fn comparison(&mut self) -> Translated<Piece> {
        let left = self.arithmetic(Binding::Sum)?;
        let Some(symbol) = self.tokens.next_if(|token| ["<", ">"].contains(token)) else {
            return Ok(left);
        };
        let or_equal = self.tokens.next_if_eq(&"=").is_some();
        let [left, right] =
            [left, self.arithmetic(Binding::Sum)?].map(|p| p.at_least(Binding::Sum));
        let text = if or_equal {
            format!("({right} {symbol} {left}) < 1")
        } else {
            format!("{left} {symbol} {right}")
        };
        Ok(Piece(text, Binding::Comparison))
    }

    fn arithmetic(&mut self, binding: Binding) -> Translated<Piece> {
        let (symbols, tighter) = match binding {
            Binding::Sum => (["+", "-"], Binding::Product),
            Binding::Product => (["*", "/"], Binding::Operand),
            _ => return self.operand(),
        };
        let mut left = self.arithmetic(tighter)?;
        while let Some(symbol) = self.tokens.next_if(|token| symbols.contains(token)) {
            let right = self.arithmetic(tighter)?.at_least(tighter);
            left = Piece(format!("{} {symbol} {right}", left.at_least(binding)), binding);
        }
        Ok(left)
    }

    fn operand(&mut self) -> Translated<Piece> {
        let text = match self.tokens.next().unwrap_or("its end") {
            "(" => {
                let inner = self.conditional()?;
                return self.require(")").map(|()| inner);
            }
            function @ ("min" | "max") => {
                self.require("(")?;
                let left = self.conditional()?.0;
                self.require(",")?;
                let right = self.conditional()?.0;
                self.require(")")?;
                format!("{function}({left}, {right})")
            }
            number if number.starts_with(|c: char| c.is_ascii_digit()) => number.to_owned(),
            name => (self.name)(name)?,
        };
        Ok(Piece(text, Binding::Operand))
    }

    fn require(&mut self, wanted: &str) -> Translated<()> {
        let token = self.tokens.next().unwrap_or("its end");
        if token == wanted { Ok(()) } else { Err(unexpected(token)) }
    }
}
