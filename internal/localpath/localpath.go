// Package localpath keeps an address, such as hdfs://host/data, from being taken
// for a relative path and made as a folder.
package localpath

import (
	"regexp"

	"github.com/headrace/headrace/internal/invalid"
)

// A scheme has two letters or more, as one is a drive.
var address = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]+:/`)

// IsAddress reports whether path begins with a scheme.
func IsAddress(path string) bool { return address.MatchString(path) }

// Check returns a permanent error if path is an address.
func Check(field, path string) error {
	return invalid.Unless(!IsAddress(path), field, path, "the path of a folder on this machine, not an address")
}
