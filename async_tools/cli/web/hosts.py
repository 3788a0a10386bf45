from ipaddress import ip_address


def is_loopback(host: str) -> bool:
    """Names are not looked up: whoever owns one decides where it points."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
