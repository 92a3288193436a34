//! Tests of the built program with the real lit and LLVM tools. One binary, so that it links once.

mod action;
mod browser;
mod change;
mod collector;
mod combine;
mod counters_only;
mod doctor;
mod example;
mod faults;
mod hostile;
mod html;
mod interface;
mod lines;
mod lit_plugin;
mod output_directory;
mod process_monitor;
mod profiles;
mod project;
mod reduce;
mod run;
mod stored;
mod support;
mod triage;
mod triage_errors;
mod triage_suite;
mod triage_support;
