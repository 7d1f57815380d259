//! Running one test with a plain handler and with a transform.

use actix::Addr;
use partix::{Consumer, ConsumerBuilder, Delivery, Error, Nack, Publish};

use super::in_time;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Plain,
    Transform,
}

impl Form {
    /// A transform copies the value of each record that `handler` acknowledges to `target`.
    pub async fn start<Done: Future<Output = Result<(), Nack>>>(
        self,
        builder: ConsumerBuilder,
        target: &str,
        mut handler: impl FnMut(Delivery) -> Done + 'static,
    ) -> Result<Addr<Consumer>, Error> {
        if self == Self::Plain {
            return in_time(builder.start(handler)).await;
        }
        let target = target.to_owned();
        let transform = move |delivery: Delivery| {
            let copy = Publish::new(&target, delivery.value());
            let call = handler(delivery);
            async { call.await.map(|()| [copy]) }
        };
        in_time(builder.start_transform(transform)).await
    }
}

/// Makes two tests of each function that takes a [`Form`]. The listener has no transactions, and
/// its run leaves out the tests that have "transform" in their path.
macro_rules! test_both_forms {
    ($($test:ident,)+) => {
        test_both_forms!(plain, Plain: $($test)+);
        test_both_forms!(transform, Transform: $($test)+);
    };
    ($module:ident, $form:ident: $($test:ident)+) => {
        mod $module {
            $(
                #[actix::test]
                async fn $test() -> Result<(), partix::Error> {
                    super::$test(super::Form::$form).await
                }
            )+
        }
    };
}

pub(crate) use test_both_forms;
