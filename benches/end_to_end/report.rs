//! The results, as Markdown tables and as a chart.

use crate::workloads::{Sample, WORKLOADS, Workload};

#[derive(Default)]
pub struct Samples {
    proxies: Vec<String>,
    /// A proxy, a workload, and one round's sample unless it failed.
    all: Vec<(String, &'static str, Option<Sample>)>,
}

impl Samples {
    pub fn add(&mut self, proxy: &str, workload: &'static str, sample: Option<Sample>) {
        if !self.proxies.iter().any(|known| known == proxy) {
            self.proxies.push(proxy.to_owned());
        }
        self.all.push((proxy.to_owned(), workload, sample));
    }

    fn rounds(&self, proxy: &str, workload: &Workload) -> Vec<Option<Sample>> {
        self.all
            .iter()
            .filter(|(by, of, _)| by == proxy && *of == workload.name)
            .map(|(.., sample)| *sample)
            .collect()
    }

    /// `None` unless every round has the figure.
    fn median(
        &self,
        proxy: &str,
        workload: &Workload,
        figure: fn(Sample) -> Option<f64>,
    ) -> Option<f64> {
        let mut figures: Vec<_> = self
            .rounds(proxy, workload)
            .into_iter()
            .map(|sample| figure(sample?))
            .collect::<Option<_>>()?;
        figures.sort_by(f64::total_cmp);
        figures.get(figures.len() / 2).copied()
    }

    fn cost(&self, proxy: &str, workload: &Workload) -> Option<f64> {
        self.median(proxy, workload, |sample| sample.cost)
    }

    /// The lowest cost of nginx and HAProxy.
    fn bar(&self, workload: &Workload) -> Option<f64> {
        ["nginx", "nginx-h2", "haproxy"]
            .iter()
            .filter_map(|peer| self.cost(peer, workload))
            .reduce(f64::min)
    }

    pub fn tables(&self) -> String {
        let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let head = |before: &str, after: &[&str]| {
            let names = [before]
                .into_iter()
                .chain(self.proxies.iter().map(String::as_str))
                .chain(after.iter().copied());
            row(names.clone().map(str::to_owned).collect())
                + &row(names.map(|_| "---".to_owned()).collect())
        };
        let (mut costs, mut speeds) = (
            head("cost", &["ours / best of nginx, HAProxy"]),
            head("a second (p50, p99 in µs)", &[]),
        );
        for workload in WORKLOADS
            .iter()
            .filter(|workload| self.all.iter().any(|(_, of, _)| *of == workload.name))
        {
            let each = |cell: &dyn Fn(&str) -> Option<String>| {
                let failed = |proxy| self.rounds(proxy, workload).iter().any(Option::is_none);
                let cells = self.proxies.iter().map(|proxy| {
                    cell(proxy).unwrap_or(if failed(proxy) { "failed" } else { "-" }.to_owned())
                });
                cells.collect::<Vec<_>>()
            };
            let ratio =
                |ours| Some(format!("{:.2}", self.cost(ours, workload)? / self.bar(workload)?));
            let ratio =
                Vec::from_iter(["standin", "release"].into_iter().filter_map(ratio)).join(", ");
            let cells = each(&|proxy| self.cost(proxy, workload).map(|cost| format!("{cost:.1}")));
            costs +=
                &row([vec![format!("`{}`, {}", workload.name, workload.unit)], cells, vec![ratio]]
                    .concat());

            let speed = |proxy: &str| {
                let figure = |pick| self.median(proxy, workload, pick);
                let rate = figure(|sample| sample.per_second)?;
                Some(match figure(|sample| sample.p50).zip(figure(|sample| sample.p99)) {
                    Some((p50, p99)) => format!("{rate:.0} ({p50:.0}, {p99:.0})"),
                    None => format!("{rate:.0} MiB"),
                })
            };
            if self.proxies.iter().any(|proxy| speed(proxy).is_some()) {
                speeds += &row([vec![format!("`{}`", workload.name)], each(&speed)].concat());
            }
        }
        format!("{costs}\n{speeds}")
    }

    /// A group of bars for each workload, scaled to its longest.
    pub fn chart(&self) -> String {
        const BARS: [(&str, &str); 5] = [
            ("release", "#1a7f5a"),
            ("standin", "#5fb394"),
            ("nginx", "#8c96a3"),
            ("nginx-h2", "#a7b0ba"),
            ("haproxy", "#c3c9d1"),
        ];
        let (mut shapes, mut y) = (String::new(), 16);
        for workload in WORKLOADS.iter().filter(|workload| self.bar(workload).is_some()) {
            let costs =
                BARS.map(|(proxy, colour)| Some((proxy, colour, self.cost(proxy, workload)?)));
            let longest = costs.iter().flatten().fold(0.0, |longest, (.., cost)| cost.max(longest));
            shapes += &format!(
                r#"<text x="12" y="{}" font-weight="bold">{}</text>"#,
                y + 11,
                workload.name
            );
            shapes += &format!(
                r##"<text x="12" y="{}" fill="#57606a">{}</text>"##,
                y + 26,
                workload.unit
            );
            for (proxy, colour, cost) in costs.into_iter().flatten() {
                let width = 400.0 * cost / longest;
                shapes += &format!(
                    r#"<rect x="160" y="{y}" width="{width:.0}" height="13" fill="{colour}"/>"#
                );
                shapes += &format!(
                    "<text x=\"{:.0}\" y=\"{}\">{proxy} {cost:.1}</text>\n",
                    width + 166.0,
                    y + 11
                );
                y += 15;
            }
            y += 14;
        }
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"680\" height=\"{y}\" font-family=\"sans-serif\" font-size=\"12\">\n\
             <rect width=\"680\" height=\"{y}\" fill=\"white\"/>\n{shapes}</svg>\n"
        )
    }
}
