package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"time"
)

// The workers share one certificate that has signed itself, and so a name. A real
// deployment would give each its own, from an authority.
const sharedName = "worker.example"

func makeCertificate(path string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	template := &x509.Certificate{DNSNames: []string{sharedName}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0)}
	certificate, signErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(signErr, keyErr); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(
		pem.Encode(file, &pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.Encode(file, &pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		file.Close(),
	)
}

func loadCertificate(path string) (*tls.Config, error) {
	own, err := tls.LoadX509KeyPair(path, path)
	if err != nil {
		return nil, fmt.Errorf("-cert: %w", err)
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(own.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{own}, RootCAs: trusted, ServerName: sharedName}, nil
}
