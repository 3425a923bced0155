//! How a choice is spelled on the command line.

use clap::ValueEnum;

pub fn name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is skipped").get_name().to_owned()
}
