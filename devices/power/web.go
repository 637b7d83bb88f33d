package power

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/icholy/digest"

	"hilrig/devices"
)

// Web holds the keys of a switch that is driven over HTTP. The password is
// never in the bench file, a URL or an error.
type Web struct {
	Host        string `yaml:"host"` // a name or address, with a port if it is not 80
	PasswordEnv string `yaml:"password_env"`
}

// OnNetwork tells rig doctor that an isolated run cannot reach the device.
func (Web) OnNetwork() bool { return true }

func (w Web) validate() error {
	if u, err := url.Parse("http://" + w.Host); err != nil || w.Host == "" || u.Host != w.Host {
		// The value stays out of the message, as it may hold a password.
		return errors.New("give host as a name or address with an optional port, and no http://; a password goes in the variable that password_env names")
	}
	return nil
}

// scheme is how a device takes its password.
type scheme int

const (
	noPassword scheme = iota
	basicAuth
	digestAuth
)

// fetch gets a JSON answer from the device itself: it uses no proxy, and follows no redirect.
func fetch[T any](ctx context.Context, w Web, auth scheme, user, path string, answer *T) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+w.Host+path, nil)
	if err != nil {
		return err
	}
	var transport http.RoundTripper = &http.Transport{DisableKeepAlives: true}
	switch password := os.Getenv(w.PasswordEnv); {
	case auth == noPassword || w.PasswordEnv == "":
	case password == "":
		return devices.Missing("the variable that password_env names is not set")
	case auth == basicAuth:
		request.SetBasicAuth(user, password)
	default:
		transport = &digest.Transport{Username: user, Password: password, Transport: transport}
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("no answer (%w); check the address, and that its HTTP API is on", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	switch {
	case err != nil:
		return fmt.Errorf("read its answer: %w", err)
	case response.StatusCode == http.StatusUnauthorized:
		return devices.Missing("it refused the login; put its password in the variable that password_env names")
	case response.StatusCode != http.StatusOK:
		name, _, _ := strings.Cut(path, "?")
		return fmt.Errorf("it answered %s with HTTP status %d; check the driver, the address and the relay number", name, response.StatusCode)
	case json.Unmarshal(body, answer) != nil:
		return errors.New("its answer is not the JSON that this driver expects; check the driver and the address")
	}
	return nil
}
