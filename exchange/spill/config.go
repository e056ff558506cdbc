package spill

import (
	"errors"
	"slices"

	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/pool"
)

// Config sets up a [Store]. Start from [DefaultConfig].
type Config struct {
	// Folders are local folders, which get new partitions in turn and are made if
	// they are missing. With none, the system's temporary folder is used.
	Folders []string
	// ReadBuffers is the most buffers that one [Reader] holds. It requires only one.
	ReadBuffers int
}

// DefaultConfig returns the system's temporary folder, and 16 buffers for a reader.
func DefaultConfig() Config { return Config{ReadBuffers: 16} }

// Validate reports every setting that is out of range. It does not look at the folders.
func (c Config) Validate() error {
	return errors.Join(
		invalid.Unless(!slices.Contains(c.Folders, ""), "spill.Config.Folders", c.Folders, "paths that are not empty"),
		invalid.Unless(c.ReadBuffers >= 1 && c.ReadBuffers <= pool.Unlimited, "spill.Config.ReadBuffers", c.ReadBuffers, "1 to 2147483647"),
	)
}
