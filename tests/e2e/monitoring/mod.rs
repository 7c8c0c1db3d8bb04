//! Knowing what is wrong: status, doctor, metrics, alerts and logs.
