// Package livelist keeps executors registered with the livelist registry, and picks among them for schedulers.
package livelist

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Config says how to reach the registry. A field that is empty is read from the variable beside it.
type Config struct {
	Servers string // LIVELIST_SERVER: HOST:PORT, or several joined by commas.
	Token   string // LIVELIST_TOKEN
	Group   string // LIVELIST_GROUP: EXECUTOR by default.
	CA      string // LIVELIST_CA: a PEM file. It turns TLS on, as the next two do.
	Cert    string // LIVELIST_CERT
	Key     string // LIVELIST_KEY
}

// Client is the way to one registry. Its registrations and pickers share a connection, which closes with
// the last of them. Any goroutine may use it.
type Client struct {
	config  Config
	servers []*url.URL
	route   route
	// madeAt stands for the start of the process.
	madeAt time.Time
}

// NewClient checks the settings, and calls nobody.
func NewClient(config Config) (*Client, error) {
	config.Servers = cmp.Or(config.Servers, os.Getenv("LIVELIST_SERVER"), "127.0.0.1:50051")
	config.Token = strings.TrimSpace(cmp.Or(config.Token, os.Getenv("LIVELIST_TOKEN")))
	config.Group = strings.ToUpper(strings.TrimSpace(cmp.Or(config.Group, os.Getenv("LIVELIST_GROUP"), "EXECUTOR")))
	config.CA = cmp.Or(config.CA, os.Getenv("LIVELIST_CA"))
	config.Cert = cmp.Or(config.Cert, os.Getenv("LIVELIST_CERT"))
	config.Key = cmp.Or(config.Key, os.Getenv("LIVELIST_KEY"))
	if strings.ContainsFunc(config.Token, func(c rune) bool { return c < ' ' || c > '~' }) {
		return nil, errors.New("livelist: the token must be printable ASCII")
	}
	if (config.Cert == "") != (config.Key == "") {
		return nil, errors.New("livelist: give a certificate and its key together")
	}
	client := &Client{config: config, madeAt: time.Now()}
	scheme := "http"
	if config.CA+config.Cert+config.Key != "" {
		scheme = "https"
	}
	for _, name := range strings.Fields(strings.ReplaceAll(config.Servers, ",", " ")) {
		if !strings.Contains(name, "://") {
			name = scheme + "://" + name
		}
		server, err := url.Parse(name)
		if err != nil || !isServer(server, scheme) {
			return nil, fmt.Errorf("livelist: give a server as HOST:PORT or %s://HOST:PORT, not %q", scheme, name)
		}
		client.servers = append(client.servers, server)
	}
	if len(client.servers) == 0 {
		return nil, errors.New("livelist: no server is given")
	}
	client.route.turn = rand.Uint32N(1 << 20)
	if _, err := client.tls(); err != nil {
		return nil, fmt.Errorf("livelist: %w", err)
	}
	return client, nil
}

func isServer(server *url.URL, scheme string) bool {
	port, err := strconv.ParseUint(server.Port(), 10, 16)
	isWhole := err == nil && port > 0 && server.Hostname() != "" && strings.Trim(server.Path, "/") == ""
	return isWhole && (server.Scheme == scheme || server.Scheme == "https")
}

// tls reads the files for each connection, so a renewed certificate needs no restart.
func (c *Client) tls() (*tls.Config, error) {
	config := &tls.Config{}
	if c.config.CA != "" {
		pem, err := os.ReadFile(c.config.CA)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no certificate", c.config.CA)
		}
	}
	if c.config.Cert+c.config.Key != "" {
		identity, err := tls.LoadX509KeyPair(c.config.Cert, c.config.Key)
		if err != nil {
			return nil, fmt.Errorf("the certificate and its key: %w", err)
		}
		config.Certificates = []tls.Certificate{identity}
	}
	return config, nil
}

type target struct {
	server  *url.URL
	address string
}

// targets looks the names up anew.
func (c *Client) targets(ctx context.Context) (targets []target, err error) {
	for _, server := range c.servers {
		var ips []string
		ips, err = net.DefaultResolver.LookupHost(ctx, server.Hostname())
		slices.Sort(ips)
		for _, ip := range ips {
			targets = append(targets, target{server, net.JoinHostPort(ip, server.Port())})
		}
	}
	if len(targets) == 0 {
		return nil, err
	}
	return targets, nil
}

// OwnAddress returns the IP address by which this machine reaches the registry, with port.
func (c *Client) OwnAddress(ctx context.Context, port uint16) (string, error) {
	targets, err := c.targets(ctx)
	for _, to := range targets {
		var probe net.Conn
		// Connecting this kind of socket sends nothing.
		if probe, err = net.Dial("udp", to.address); err != nil {
			continue
		}
		own := probe.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
		if own.IsLoopback() {
			slog.Warn("livelist: this is a loopback address, which other machines cannot use", "ip", own)
		}
		return netip.AddrPortFrom(own, port).String(), probe.Close()
	}
	return "", fmt.Errorf("livelist: %w", err)
}
