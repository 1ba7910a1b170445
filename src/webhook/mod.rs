//! The HTTPS service: reviews in, answers out.

pub mod admit;
pub mod review;
pub mod routes;
pub mod server;
