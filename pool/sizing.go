package pool

import (
	"errors"
	"math/big"
	"time"

	"github.com/headrace/headrace/internal/invalid"
)

// maxChannels keeps sums of per-channel counts far from overflow.
const maxChannels = 1 << 24

// Sizing decides how many buffers an input gate or an output asks for.
type Sizing struct {
	// PerChannel is the number of exclusive buffers of each channel. It may be 0.
	PerChannel int
	// Floating is the number of buffers that the channels share.
	Floating int
	// RequiredMax caps a gate's required buffers; the rest become optional.
	RequiredMax int
}

// DefaultSizing returns the sizing for streaming: 2 buffers per channel, 8
// floating, and no cap on required buffers.
func DefaultSizing() Sizing { return Sizing{PerChannel: 2, Floating: 8, RequiredMax: Unlimited} }

// BatchSizing is DefaultSizing with at most 1000 required buffers per gate.
func BatchSizing() Sizing {
	s := DefaultSizing()
	s.RequiredMax = 1000
	return s
}

// GateShare is what an input gate needs for its remote channels.
type GateShare struct {
	// Share covers the exclusive and the floating buffers together.
	Share
	// Exclusive is the number of buffers that each channel has to itself.
	Exclusive int
	// Floating is the part of Share that the channels have in common.
	Floating Share
}

// Gate splits the buffers of a gate with the given number of channels into
// required and optional ones.
func (s Sizing) Gate(channels int) (GateShare, error) {
	target, err := s.target(channels)
	if err != nil {
		return GateShare{}, err
	}
	required := min(s.RequiredMax, channels*s.PerChannel+1)
	if required > target {
		return GateShare{}, invalid.Field("pool.Sizing.Floating", s.Floating, "1 or more")
	}
	exclusive := min(s.PerChannel, (required-1)/channels)
	return GateShare{
		Share:     Share{required, target},
		Exclusive: exclusive,
		Floating:  Share{required - channels*exclusive, target - channels*exclusive},
	}, nil
}

// Output returns the share of a writer: it requires one buffer to fill for each
// subpartition and one in transit.
func (s Sizing) Output(subpartitions int) (Share, error) {
	target, err := s.target(subpartitions)
	if err != nil {
		return Share{}, err
	}
	return Share{subpartitions + 1, max(subpartitions+1, target)}, nil
}

// Validate reports every setting that is out of range, whatever the number of channels.
func (s Sizing) Validate() error {
	return errors.Join(
		invalid.Unless(s.PerChannel >= 0 && s.PerChannel < Unlimited, "pool.Sizing.PerChannel", s.PerChannel, perChannelRange),
		invalid.Unless(s.Floating >= 0, "pool.Sizing.Floating", s.Floating, "0 or more"),
		invalid.Unless(s.RequiredMax >= 1, "pool.Sizing.RequiredMax", s.RequiredMax, "1 or more"),
	)
}

const perChannelRange = "0 or more, and under 2147483647 for all channels"

func (s Sizing) target(channels int) (int, error) {
	switch err := s.Validate(); {
	case channels < 1 || channels >= maxChannels:
		return 0, invalid.Field("the number of channels", channels, "1 to 16777215")
	case err != nil:
		return 0, err
	case s.PerChannel > (Unlimited-1)/channels:
		return 0, invalid.Field("pool.Sizing.PerChannel", s.PerChannel, perChannelRange)
	}
	exclusive := channels * s.PerChannel
	return exclusive + min(s.Floating, Unlimited-exclusive), nil
}

// BuffersFor returns how many buffers of the given size must be in flight to
// carry bytesPerSecond over a link with the given round trip: at least 1, and at
// most Unlimited.
func BuffersFor(bytesPerSecond int64, roundTrip time.Duration, bufferSize int) int {
	if bytesPerSecond <= 0 || roundTrip <= 0 {
		return 1
	}
	// In floating point, a link that fills its buffers exactly can get one too many.
	inFlight := new(big.Int).Mul(big.NewInt(bytesPerSecond), big.NewInt(int64(roundTrip)))
	perBuffer := new(big.Int).Mul(big.NewInt(int64(max(1, bufferSize))), big.NewInt(int64(time.Second)))
	full, rest := new(big.Int).QuoRem(inFlight, perBuffer, new(big.Int))
	if full.Cmp(big.NewInt(Unlimited)) >= 0 {
		return Unlimited
	}
	return int(full.Int64()) + rest.Sign()
}
