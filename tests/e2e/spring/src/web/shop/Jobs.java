package shop;

import livelist.Client;
import livelist.Pick;
import livelist.Picker;
import livelist.Query;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RestController;

/** A web application with no xxl-job, which is a scheduler too. */
@RestController
class Jobs {
  private final Client client;

  Jobs(Client client) {
    this.client = client;
  }

  @PostMapping("/job")
  void job() throws InterruptedException {
    Shop.work("50");
  }

  @GetMapping("/pick")
  String pick() throws InterruptedException {
    try (Picker picker = client.picker(Query.app("billing"));
        Pick pick = picker.pick()) {
      return pick.address();
    }
  }
}
