// Package conformance replays answers recorded from Apache Flink 2.2.0 through
// Headrace's public API. It has only tests.
//
// The vectors come from testdata, or from the folder that HEADRACE_VECTORS
// names, so that freshly generated ones can be run.
package conformance
