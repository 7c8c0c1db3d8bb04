//! Follows redirects, and only among a certificate's own names on this server.

use super::answer::Answer;
use super::{Check, Endpoint, Proof, Question};
use crate::model::Problem;

/// As many as a browser follows.
const REDIRECT_LIMIT: usize = 20;

impl Proof {
    pub(super) async fn check_redirect(&self, check: &Check, answer: &Answer) -> Option<Problem> {
        let question = &check.question;
        if answer.is_elsewhere() {
            return None;
        }
        let keeps_path = answer
            .redirect_target(question)
            .is_some_and(|url| url.path() == question.path);
        if !answer.upgrades(question, &check.own_names) || !keeps_path {
            let what = format!("{question} does not redirect to HTTPS, and answers {answer}");
            return Some(Problem::new(what));
        }

        // A loop within HTTPS is not the redirect's doing. Most are tests for cookies.
        let dead_end = self.follow(check, answer).await?;
        dead_end.is_through_http.then_some(dead_end.problem)
    }

    /// `None` if the redirects end at a page, or leave our names.
    pub(super) async fn follow(&self, check: &Check, first: &Answer) -> Option<DeadEnd> {
        let mut visited = vec![check.question.clone()];
        let mut next = self.next_hop(check, &check.question, first)?;

        while !visited.contains(&next) && visited.len() <= REDIRECT_LIMIT {
            let answer = self.client.ask(&next).await;
            visited.push(next.clone());
            next = self.next_hop(check, &next, &answer)?;
        }

        let cycle = visited.iter().skip_while(|question| **question != next);
        let hops: Vec<_> = visited.iter().chain([&next]).map(Question::url).collect();
        Some(DeadEnd {
            is_through_http: cycle.into_iter().any(|question| !question.endpoint.is_tls),
            problem: Problem::new(format!(
                "{} answers differently: its redirects go round in a loop: {}",
                check.question,
                hops.join(" -> ")
            )),
        })
    }

    fn next_hop(&self, check: &Check, from: &Question, answer: &Answer) -> Option<Question> {
        let url = answer.redirect_target(from)?;
        let name = url.host_str()?.to_owned();
        let is_there = |endpoint: &&Endpoint| {
            endpoint.host == from.endpoint.host
                && Some(endpoint.port) == url.port_or_known_default()
                && endpoint.is_tls == (url.scheme() == "https")
        };
        if name != from.name && !check.own_names.contains(&name) {
            return None;
        }

        Some(Question {
            endpoint: self.endpoints.iter().find(is_there)?.clone(),
            name,
            path: url[url::Position::BeforePath..url::Position::AfterQuery].to_owned(),
        })
    }
}

pub(super) struct DeadEnd {
    pub problem: Problem,
    is_through_http: bool,
}
