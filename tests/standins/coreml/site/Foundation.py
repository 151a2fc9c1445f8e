class NSURL:
    @classmethod
    def fileURLWithPath_(cls, path):
        assert isinstance(path, str)
        url = cls()
        url.path = path
        return url
