// Package bench measures Headrace, through its public API, beside its peers. It
// has only tests and benchmarks.
//
// A benchmark is named Benchmark<suite>/<case>/impl=<name>. The script ratios
// runs the pairs listed in targets.tsv, and the programs in flink measure
// Apache Flink on similar workloads.
package bench
