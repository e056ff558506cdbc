package remote

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// scatterReader returns a readv on conn, or nil if it is not a socket.
func scatterReader(conn net.Conn) func(places [][]byte, spare []byte) (int, error) {
	if !isSocket(conn) {
		return nil
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil // closed; a plain read will say so
	}
	// These outlive the calls, so that the calls allocate nothing.
	var (
		vectors []syscall.Iovec
		n       uintptr
		errno   syscall.Errno
	)
	add := func(place []byte) {
		if len(place) > 0 {
			vector := syscall.Iovec{Base: &place[0]}
			vector.SetLen(len(place))
			vectors = append(vectors, vector)
		}
	}
	readv := func(fd uintptr) (done bool) {
		for errno = syscall.EINTR; errno == syscall.EINTR; {
			n, _, errno = syscall.Syscall(syscall.SYS_READV, fd, uintptr(unsafe.Pointer(&vectors[0])), uintptr(len(vectors)))
		}
		return errno != syscall.EAGAIN
	}
	return func(places [][]byte, spare []byte) (int, error) {
		for _, place := range places {
			add(place)
		}
		add(spare)
		err := raw.Read(readv)
		clear(vectors)
		vectors = vectors[:0]
		switch {
		case err != nil:
			return 0, err
		case errno != 0:
			return 0, os.NewSyscallError("readv", errno)
		case n == 0:
			return 0, io.EOF
		}
		return int(n), nil
	}
}
