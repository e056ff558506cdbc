// Package interop tests Headrace's adapters against the real libraries, which
// the root module does not import. It has only tests.
package interop
