//! Parses a [`Formula`], within limits that keep a faulty file from exhausting stack or memory.

use super::{Formula, Operator};

const MAX_DEPTH: usize = 32;
/// The most numbers, names and operations, counting those of the definitions that a formula names.
const MAX_SIZE: usize = 1024;

/// Binary operators, the loosest first.
const PRECEDENCE: [[(char, Operator); 2]; 3] = [
    [('<', Operator::Less), ('>', Operator::Greater)],
    [('+', Operator::Add), ('-', Operator::Subtract)],
    [('*', Operator::Multiply), ('/', Operator::Divide)],
];

/// A name as a formula spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name<'a> {
    Bare(&'a str),
    /// In single quotes: an event, whatever characters it holds.
    Quoted(&'a str),
}

type Parsed = Result<Formula, String>;

/// Parses `text`, replacing each name with the formula that `bind` returns for it.
pub fn parse(text: &str, bind: &mut dyn FnMut(Name) -> Parsed) -> Parsed {
    let mut parser = Parser { rest: text, bind, depth: 0, size: 0 };
    let formula = parser.binary(0)?;
    if parser.rest.trim().is_empty() { Ok(formula) } else { Err(parser.expected("an operator")) }
}

struct Parser<'a> {
    rest: &'a str,
    bind: &'a mut dyn FnMut(Name) -> Parsed,
    depth: usize,
    size: usize,
}

impl<'a> Parser<'a> {
    fn binary(&mut self, level: usize) -> Parsed {
        let Some(operators) = PRECEDENCE.get(level) else { return self.nested() };
        let mut left = self.binary(level + 1)?;
        while let Some(&(_, operator)) = operators.iter().find(|(symbol, _)| self.eat(*symbol)) {
            self.grow(1)?;
            left = Formula::Binary(operator, Box::new([left, self.binary(level + 1)?]));
        }
        Ok(left)
    }

    fn nested(&mut self) -> Parsed {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("the formula nests more than {MAX_DEPTH} deep"));
        }
        self.grow(1)?;
        let formula = self.operand();
        self.depth -= 1;
        formula
    }

    fn operand(&mut self) -> Parsed {
        if self.eat('-') {
            let operands = [Formula::Number(0.0), self.nested()?];
            Ok(Formula::Binary(Operator::Subtract, Box::new(operands)))
        } else if self.eat('(') {
            let formula = self.binary(0)?;
            self.require(')').map(|()| formula)
        } else if self.eat('\'') {
            let name = self.take(|c| c != '\'');
            self.require('\'')?;
            self.name(Name::Quoted(name))
        } else if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            self.number()
        } else {
            match self.take(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.') {
                "" => Err(self.expected("a number, a name or \"(\"")),
                function if self.eat('(') => self.call(function),
                name => self.name(Name::Bare(name)),
            }
        }
    }

    fn number(&mut self) -> Parsed {
        let mut previous = ' ';
        let digits = self.take(|c| {
            let after_exponent = matches!(std::mem::replace(&mut previous, c), 'e' | 'E');
            c.is_ascii_alphanumeric() || c == '.' || (after_exponent && matches!(c, '+' | '-'))
        });
        digits.parse().map(Formula::Number).map_err(|_| format!("{digits:?} is not a number"))
    }

    fn name(&mut self, name: Name) -> Parsed {
        let formula = (self.bind)(name)?;
        self.grow(formula.size() - 1).map(|()| formula)
    }

    fn call(&mut self, function: &str) -> Parsed {
        let mut arguments = vec![self.binary(0)?];
        while self.eat(',') {
            arguments.push(self.binary(0)?);
        }
        self.require(')')?;
        let arity = |count| format!("{function}() takes {count} arguments");
        let pair = |operator, arguments: Vec<_>| {
            arguments.try_into().map(|pair| Formula::Binary(operator, pair)).map_err(|_| arity(2))
        };
        match function.to_ascii_lowercase().as_str() {
            "min" => pair(Operator::Min, arguments),
            "max" => pair(Operator::Max, arguments),
            "first" => Ok(Formula::First(arguments)),
            // The planner has to know which events a formula needs before anything is counted.
            "if" if arguments[0].names_an_event() => {
                Err("the condition of if() may name constants, but no event".to_owned())
            }
            "if" => arguments.try_into().map(Formula::If).map_err(|_| arity(3)),
            _ => Err(format!("unknown function {function:?}; there are first, if, max and min")),
        }
    }

    fn grow(&mut self, nodes: usize) -> Result<(), String> {
        self.size += nodes;
        if self.size > MAX_SIZE {
            return Err(format!("the formula has more than {MAX_SIZE} parts"));
        }
        Ok(())
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, symbol: char) -> Result<(), String> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("\"{symbol}\""))) }
    }

    fn take(&mut self, mut belongs: impl FnMut(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim().chars().take(20).collect::<String>().as_str() {
            "" => format!("expected {what} at the end of the formula"),
            found => format!("expected {what} before {found:?}"),
        }
    }
}
