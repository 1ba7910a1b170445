//! The admission webhook: AdmissionReviews in over HTTPS, answers out.
//!
//! A request passes through these in turn:
//!
//! 1. [`server::WebhookServer`] owns the sockets, TLS, the limits on connections and the shutdown.
//!    It serves whichever router it is given, and knows nothing of reviews.
//! 2. [`routes::router`] is that router. It reads the body, and logs and counts the answer.
//! 3. [`admit::Admitter`] parses the body into a [`review::AdmissionRequest`], reads what the rules
//!    need from the cluster, and asks the pure `inject` module for a decision.
//! 4. [`review::reply`] turns that decision into the body of the answer.

pub mod admit;
pub mod review;
pub mod routes;
pub mod server;
