//! End-to-end tests on the running kernel. They need root, and change nothing on the host.

mod accuracy;
mod cgroups;
mod command;
mod confined;
mod doctor;
mod errors;
mod events;
mod formats;
mod jobs;
mod lifetime;
mod own_metrics;
mod perf_peer;
mod processes;
mod recording;
mod report;
mod slow;
mod soak;
mod table;
mod tasks;
mod times;
mod usage;
mod verdicts;
mod without_root;
