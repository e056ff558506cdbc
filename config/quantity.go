package config

import (
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Duration is a [time.Duration] written as in Flink's files: "10 s", "2min",
// "500" (milliseconds) or "PT10S", and also "1.5 s" or "1h30m". It is never
// negative. A *Duration is a [flag.Value].
type Duration time.Duration

// Size is a number of bytes written as in Flink's files: "32 kb", "1g" or "4096",
// and also "32 KiB" or "1.5 gb". Units are powers of 1024. It is never negative.
// A *Size is a [flag.Value].
type Size int64

// A unit is written by its first name.
type unit struct {
	scale int64
	names []string
}

var durationUnits = []unit{
	{int64(24 * time.Hour), []string{"d", "day", "days"}},
	{int64(time.Hour), []string{"h", "hour", "hours"}},
	{int64(time.Minute), []string{"min", "m", "minute", "minutes"}},
	{int64(time.Second), []string{"s", "sec", "secs", "second", "seconds"}},
	{int64(time.Millisecond), []string{"ms", "", "milli", "millis", "millisecond", "milliseconds"}},
	{int64(time.Microsecond), []string{"micros", "\u00b5s", "\u03bcs", "us", "micro", "microsecond", "microseconds"}},
	{1, []string{"ns", "nano", "nanos", "nanosecond", "nanoseconds"}},
}

var sizeUnits = []unit{
	{1 << 40, []string{"tb", "t", "tib", "tebibytes"}},
	{1 << 30, []string{"gb", "g", "gib", "gibibytes"}},
	{1 << 20, []string{"mb", "m", "mib", "mebibytes"}},
	{1 << 10, []string{"kb", "k", "kib", "kibibytes"}},
	{1, []string{"b", "", "bytes"}},
}

// maxQuantity bounds a quantity's text, and so the arithmetic on its digits.
const maxQuantity = 100

var (
	termPattern = lazyPattern(`^([0-9]+(?:\.[0-9]+)?)[\s\p{Zs}]*(\pL*)[\s\p{Zs}]*`)
	isoPattern  = lazyPattern(`^([-+]?)p(?:([-+]?[0-9]+)d)?(?:t(?:([-+]?[0-9]+)h)?(?:([-+]?[0-9]+)m)?(?:([-+]?[0-9]+(?:[.,][0-9]{0,9})?)s)?)?$`)
)

// lazyPattern compiles on first use, so that importing the package does not slow a program's start.
func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// Set parses text.
func (d *Duration) Set(text string) error {
	total := nanoseconds(text)
	switch {
	case total == nil || total.Sign() < 0:
		return badValue(text, `a duration such as "10 s", in ns, micros, ms, s, min, h or d`)
	case !total.IsInt64():
		return badValue(text, "a duration of at most 106751 d")
	}
	*d = Duration(total.Int64())
	return nil
}

// String uses the largest unit that is exact.
func (d Duration) String() string { return formatQuantity(int64(d), durationUnits) }

// MarshalText returns what String does.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText does what Set does.
func (d *Duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }

// Set parses text. A fraction of a byte is dropped.
func (s *Size) Set(text string) error {
	total := sumTerms(fold(text), sizeUnits, 1)
	switch {
	case total == nil:
		return badValue(text, `a size such as "64 mb", in b, kb, mb, gb or tb`)
	case !total.IsInt64():
		return badValue(text, "a size under 8388608 tb")
	}
	*s = Size(total.Int64())
	return nil
}

// String uses the largest unit that is exact.
func (s Size) String() string { return formatQuantity(int64(s), sizeUnits) }

// MarshalText returns what String does.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText does what Set does.
func (s *Size) UnmarshalText(text []byte) error { return s.Set(string(text)) }

func formatQuantity(n int64, units []unit) string {
	if n == 0 {
		return "0"
	}
	u := units[slices.IndexFunc(units, func(u unit) bool { return n%u.scale == 0 })]
	return strconv.FormatInt(n/u.scale, 10) + " " + u.names[0]
}

// nanoseconds reads a duration of any sign or length, or returns nil.
func nanoseconds(text string) *big.Int {
	if text = fold(text); len(text) > maxQuantity {
		return nil
	}
	parts := isoPattern().FindStringSubmatch(text)
	if parts == nil {
		return sumTerms(text, durationUnits, len(durationUnits))
	}
	if strings.HasSuffix(text, "p") || strings.HasSuffix(text, "t") {
		return nil
	}
	total := new(big.Int)
	for i, number := range parts[2:] { // Days to seconds, as in durationUnits.
		if number != "" {
			total.Add(total, scaled(strings.Replace(number, ",", ".", 1), durationUnits[i].scale))
		}
	}
	if parts[1] == "-" {
		total.Neg(total)
	}
	return total
}

// sumTerms adds up numbers with ever smaller units, or returns nil. Only a whole
// number on its own may lack a unit: "1h30" and "0.5" would be guesses.
func sumTerms(text string, units []unit, maxTerms int) *big.Int {
	if len(text) > maxQuantity {
		return nil
	}
	total := new(big.Int)
	for i := range maxTerms {
		term := termPattern().FindStringSubmatch(text)
		if term == nil {
			return nil
		}
		number, name, rest := term[1], term[2], text[len(term[0]):]
		at := slices.IndexFunc(units, func(u unit) bool { return slices.Contains(u.names, name) })
		if at < 0 || name == "" && (i > 0 || rest != "" || strings.Contains(number, ".")) {
			return nil
		}
		total.Add(total, scaled(number, units[at].scale))
		if rest == "" {
			return total
		}
		text, units = rest, units[at+1:]
	}
	return nil
}

// scaled multiplies a well-formed decimal number exactly, and cuts towards zero.
func scaled(number string, scale int64) *big.Int {
	product, _ := new(big.Rat).SetString(number)
	product.Mul(product, new(big.Rat).SetInt64(scale))
	return new(big.Int).Quo(product.Num(), product.Denom())
}
