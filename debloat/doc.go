// Package debloat decides how much data may be in flight towards a reader.
package debloat
