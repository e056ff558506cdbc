package remote

import (
	"errors"
	"time"

	"github.com/headrace/headrace/internal/invalid"
)

const (
	minTimeout       = 100 * time.Millisecond
	maxTimeout       = 24 * time.Hour
	maxChannelsLimit = 1 << 24
)

// Config sets up a connection. The two ends may differ.
type Config struct {
	// Timeout is how long the peer may take over the handshake, stay silent, or
	// read nothing. Keep-alives fill the pauses, and a dead peer is found
	// within 1.25 times this.
	Timeout time.Duration
	// MaxChannels is the number of channels that the peer may have requested at once.
	// As many names are remembered of which one end left before the other came.
	MaxChannels int
}

// DefaultConfig returns a timeout of 15 s and a limit of 65,536 channels.
func DefaultConfig() Config { return Config{Timeout: 15 * time.Second, MaxChannels: 1 << 16} }

// Validate reports every setting that is out of range.
func (c Config) Validate() error {
	return errors.Join(
		invalid.Unless(c.Timeout >= minTimeout && c.Timeout <= maxTimeout, "remote.Config.Timeout", c.Timeout, "100ms to 24h"),
		invalid.Unless(c.MaxChannels >= 0 && c.MaxChannels <= maxChannelsLimit, "remote.Config.MaxChannels", c.MaxChannels, "0 to 16777216"),
	)
}
