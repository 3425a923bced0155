//! Evaluates Intel's formulas, which are Python's expressions, without the product's parser.

pub fn evaluate(formula: &str, name: &dyn Fn(&str) -> f64) -> f64 {
    let spaced = "()+-*/,<>"
        .chars()
        .fold(formula.to_owned(), |text, sign| text.replace(sign, &format!(" {sign} ")));
    let mut reader = Reader { words: spaced.split_whitespace().rev().collect(), name };
    let value = reader.choice();
    assert!(reader.words.is_empty(), "{formula}");
    value
}

struct Reader<'a> {
    /// In reverse order, so that the next one is last.
    words: Vec<&'a str>,
    name: &'a dyn Fn(&str) -> f64,
}

impl Reader<'_> {
    fn take(&mut self, word: &str) -> bool {
        self.words.pop_if(|next| *next == word).is_some()
    }

    /// The expression that comes after `word`.
    fn after(&mut self, word: &str) -> f64 {
        assert!(self.take(word), "expected {word}");
        self.choice()
    }

    fn choice(&mut self) -> f64 {
        let value = self.sum();
        if self.take(">") {
            return f64::from(value > self.sum());
        } else if !self.take("if") {
            return value;
        }
        let holds = self.choice() != 0.0;
        let otherwise = self.after("else");
        if holds { value } else { otherwise }
    }

    fn sum(&mut self) -> f64 {
        let mut value = self.product();
        while let Some(sign) = self.words.pop_if(|word| ["+", "-"].contains(word)) {
            value += if sign == "+" { self.product() } else { -self.product() };
        }
        value
    }

    fn product(&mut self) -> f64 {
        let mut value = self.atom();
        while let Some(sign) = self.words.pop_if(|word| ["*", "/"].contains(word)) {
            value *= if sign == "*" { self.atom() } else { self.atom().recip() };
        }
        value
    }

    fn atom(&mut self) -> f64 {
        let value = match self.words.pop().unwrap() {
            "(" => self.choice(),
            "min" => self.after("(").min(self.after(",")),
            "max" => self.after("(").max(self.after(",")),
            word => return word.parse().unwrap_or_else(|_| (self.name)(word)),
        };
        assert!(self.take(")"));
        value
    }
}
