//! The messages about an uncore PMU that a table lists but the kernel does not offer.

pub struct MissingPmu<'a>(pub &'a str);

impl MissingPmu<'_> {
    pub fn fact(&self) -> String {
        format!("the kernel offers no {} PMU", self.0)
    }

    /// The fact, followed by what the PMU needs.
    pub fn reason(&self) -> String {
        format!("{}, which takes {}", self.fact(), self.needs())
    }

    pub fn needs(&self) -> String {
        let driver = match self.0.split('_').next() {
            Some("uncore") => "the module intel_uncore",
            Some("amd") => "the module amd_uncore",
            _ => "its driver",
        };
        format!("bare metal, a kernel that knows this CPU, and {driver}")
    }
}
