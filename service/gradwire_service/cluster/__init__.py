"""The app on Ray Serve. deploy/ray.yaml names each of these modules, and Ray imports them."""
