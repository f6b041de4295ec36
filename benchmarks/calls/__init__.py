"""What a round trip costs, beside other servers and behind gateways."""
