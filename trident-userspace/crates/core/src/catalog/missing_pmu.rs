//! What is said of an uncore PMU that a table has and the kernel lacks.

pub struct MissingPmu<'a>(pub &'a str);

impl MissingPmu<'_> {
    pub fn fact(&self) -> String {
        format!("the kernel offers no {} PMU", self.0)
    }

    /// With what it would take.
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
