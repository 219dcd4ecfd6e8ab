//! A ticket service that announces every change on RabbitMQ, and a consumer that keeps a replica from those announcements.

pub mod consumer;
pub mod service;
pub mod ticket;

pub type Error = Box<dyn std::error::Error + Send + Sync>;

pub const EXCHANGE: &str = "tickets";
