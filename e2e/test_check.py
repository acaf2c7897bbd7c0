def test_check_accepts_the_port_of_its_own_gateway(gateway, providers):
    gateway.configure(providers.add("chat", []))

    assert "the gateway is running on it" in gateway.output("check", "--port", str(gateway.port))
