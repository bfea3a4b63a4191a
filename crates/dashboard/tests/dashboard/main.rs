//! The dashboard on real stores, over HTTP and in headless Chromium.

mod access;
mod browser;
mod metrics;
mod pages;
mod requests;
mod rerun_advice;
mod scale;
mod site;
