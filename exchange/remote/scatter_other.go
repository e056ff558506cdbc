//go:build !linux

package remote

import "net"

// scatterReader returns nil: package syscall offers readv only on Linux.
func scatterReader(net.Conn) func(places [][]byte, spare []byte) (int, error) { return nil }
